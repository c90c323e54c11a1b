package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"os"
	"sync"
	"time"

	"github.com/quic-go/quic-go"
	"github.com/quic-go/quic-go/http3"
)

var cpuPerHTTP3MB = method{unit: "µs per MB", measure: measureHTTP3}

func (r *rig) serveHTTP3(socket *net.UDPConn) error {
	config, err := serverTLSConfig(r.Cert, r.Key)
	if err != nil {
		return err
	}
	server := &http3.Server{TLSConfig: config, Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = w.Write(noise(0, r.Size))
	})}
	r.onClose(func() { _ = server.Close() })
	go func() { _ = server.Serve(socket) }()
	return nil
}

func measureHTTP3(r *rig, _ *crowd, d time.Duration) (float64, error) {
	request, err := http.NewRequest(http.MethodGet, "https://"+r.Listen+"/noise", nil)
	if err := cmp.Or(err, os.WriteFile(r.path("noise"), noise(0, r.Size), 0o600)); err != nil { // a site serves that file
		return 0, err
	}
	request.Host = serverName
	transport := &http3.Transport{TLSClientConfig: r.clientTLS}
	defer transport.Close()
	client, buffer := http.Client{Transport: transport, Timeout: patience}, make([]byte, largestRead)
	perDownload, err := r.cpu().perUnit(load{workers: 1, work: func(int) error {
		response, err := client.Do(request)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		return expect(response.Body, buffer, noise(0, r.Size))
	}}, d)
	return perDownload * mb / float64(r.Size), err
}

// quicHello returns the datagrams with which quic-go asks for serverName, joined, and the size of each.
func quicHello() (flight []byte, size int, err error) {
	hello, err := captureQUICHello()
	return hello.flight, hello.size, err
}

type capturedHello struct {
	flight []byte
	size   int
}

var captureQUICHello = sync.OnceValues(func() (hello capturedHello, err error) {
	silent, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return hello, err
	}
	defer silent.Close()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	go func() {
		_, _ = quic.DialAddr(ctx, silent.LocalAddr().String(), &tls.Config{ServerName: serverName, NextProtos: []string{"h3"}}, nil)
	}()
	// Go's default hello has a post-quantum key, and takes two datagrams.
	buffer, err := make([]byte, 2*kb), silent.SetDeadline(time.Now().Add(patience))
	for range 2 {
		n, readErr := silent.Read(buffer)
		hello, err = capturedHello{append(hello.flight, buffer[:n]...), n}, cmp.Or(err, readErr)
	}
	return hello, err
})
