package main

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"strconv"
	"strings"

	"github.com/valyala/fasthttp"
)

// startUpstreams runs them in this process, and so on the load's core.
func (r *rig) startUpstreams() error {
	anyPort := net.JoinHostPort(r.Host, "0")
	network, address := "tcp", anyPort
	if r.UpstreamUnix {
		network, address = "unix", r.path("upstream.sock")
	}
	upstream, err := r.listen(network, address)
	if err != nil {
		return err
	}
	web, err := r.listen("tcp", anyPort)
	if err != nil {
		return err
	}
	r.Upstream, r.Web = upstream.Addr().String(), web.Addr().String()
	r.WebURL = "http://" + r.Web
	if r.UpstreamTLS {
		r.WebURL = "https://" + r.Web
	}
	webServer := fasthttp.Server{Handler: r.answerHTTP, Logger: log.New(io.Discard, "", 0)}
	answer := r.echoBack
	if r.Service == download {
		answer = r.serveDownloads
	}
	// Both end when the rig closes. If one ends sooner, the clients fail.
	go func() { _ = acceptAll(upstream, answer) }()
	go func() { _ = webServer.Serve(web) }()
	return nil
}

func (r *rig) listen(network, address string) (net.Listener, error) {
	config := net.ListenConfig{KeepAlive: -1}
	config.SetMultipathTCP(false)
	listener, err := config.Listen(context.Background(), network, address)
	if err != nil {
		return nil, err
	}
	r.onClose(func() { _ = listener.Close() })
	if !r.UpstreamTLS {
		return listener, nil
	}
	serverTLS, err := serverTLSConfig(r.Cert, r.Key)
	return tls.NewListener(listener, serverTLS), err
}

func (r *rig) echoBack(conn net.Conn) {
	r.echoing.Add(1)
	defer r.echoing.Add(-1)
	buffer := make([]byte, max(2*kb, min(r.Size, largestRead)))
	for {
		n, err := conn.Read(buffer)
		if err != nil {
			return
		}
		if _, err := conn.Write(buffer[:n]); err != nil {
			return
		}
		if n == len(buffer) && n > r.Size && n < largestRead {
			buffer = make([]byte, largestRead) // a bulk stream among small messages
		}
	}
}

// answerHTTP serves /items/<n> for fetch, and /route for lookup.
func (r *rig) answerHTTP(ctx *fasthttp.RequestCtx) {
	path := string(ctx.Path())
	if path == "/route" {
		ctx.SetContentType("application/json")
		fmt.Fprintf(ctx, `{"upstream": %q}`, r.Upstream)
	} else if item, err := strconv.Atoi(strings.TrimPrefix(path, "/items/")); err == nil && item >= 0 {
		ctx.Response.SetBodyRaw(noise(item, r.Size))
	} else {
		ctx.NotFound()
	}
}
