package main

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strconv"
	"unicode/utf8"

	"github.com/panjf2000/gnet/v2"
	"github.com/valyala/fasthttp"
)

// pieceSize is the most that the echo service reverses as one.
const pieceSize = 20

// goServers are the subjects that are written here. Each serves rig.Listen until it is killed.
var goServers = map[string]func(*rig) error{
	"eventloop":  serveEventLoop,
	"goroutines": serveGoroutines,
	"gnet":       serveGnet,
	"net/http":   serveNetHTTP,
	"fasthttp":   serveFastHTTP,
}

func serve(name, config string) error {
	text, err := os.ReadFile(config)
	if err != nil {
		return err
	}
	var r rig
	if err := json.Unmarshal(text, &r); err != nil {
		return err
	}
	if name == "background" {
		return runBackground(&r)
	}
	return goServers[name](&r)
}

// A reverser rewrites a prefix of its input, in place, as the answer, and returns the prefix's length.
type reverser func(in []byte) int

var reversers = map[service]reverser{echo: reversePieces, lines: reverseLines}

func reversePieces(in []byte) int {
	for piece := range slices.Chunk(in, pieceSize) {
		slices.Reverse(piece)
	}
	return len(in)
}

func reverseLines(in []byte) int {
	whole := bytes.LastIndexByte(in, '\n') + 1
	for line := range bytes.Lines(in[:whole]) {
		text := bytes.TrimRight(line, "\r\n")
		// Reversing each longer code point first leaves it the right way round afterwards.
		for i := 0; i < len(text); i++ {
			if text[i] >= utf8.RuneSelf {
				_, size := utf8.DecodeRune(text[i:])
				slices.Reverse(text[i : i+size])
				i += size - 1
			}
		}
		slices.Reverse(text)
	}
	return whole
}

// acceptAll gives each connection a goroutine, until the listener closes.
func acceptAll(listener net.Listener, handle func(net.Conn)) error {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		go func() {
			defer conn.Close()
			handle(conn)
		}()
	}
}

func listenAndServe(address string, handle func(net.Conn)) error {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	return acceptAll(listener, handle)
}

func serveGoroutines(r *rig) error {
	reverse, bufferSize := reversers[r.Service], 4*kb
	if r.Service == lines {
		bufferSize = 64 * kb
	}
	return listenAndServe(r.Listen, func(conn net.Conn) {
		buffer := make([]byte, bufferSize)
		for held := 0; held < len(buffer); {
			n, err := conn.Read(buffer[held:])
			if err != nil {
				return
			}
			in := buffer[:held+n]
			done := reverse(in)
			if done > 0 {
				if _, err := conn.Write(in[:done]); err != nil {
					return
				}
			}
			held = copy(buffer, in[done:])
		}
	})
}

type gnetServer struct {
	gnet.BuiltinEventEngine
	reverse reverser
}

func (s *gnetServer) OnTraffic(conn gnet.Conn) gnet.Action {
	in, _ := conn.Peek(-1)
	if done := s.reverse(in); done > 0 {
		if _, err := conn.Write(in[:done]); err != nil {
			return gnet.Close
		}
		_, _ = conn.Discard(done)
	}
	return gnet.None
}

func serveGnet(r *rig) error {
	return gnet.Run(&gnetServer{reverse: reversers[r.Service]}, "tcp://"+r.Listen)
}

// serveFetches calls get for each line. It writes the head of the frame and the body to out.
func serveFetches(r *rig, get func(out *bufio.Writer, url string) error) error {
	return listenAndServe(r.Listen, func(conn net.Conn) {
		out := bufio.NewWriterSize(struct{ io.Writer }{conn}, 64*kb)
		for in := bufio.NewScanner(conn); in.Scan(); {
			if err := get(out, r.WebURL+"/items/"+in.Text()); err != nil {
				fmt.Fprintln(os.Stderr, err)
				return
			}
			if out.WriteByte('\n') != nil || out.Flush() != nil {
				return
			}
		}
	})
}

// writeFrameHead leaves any error in out, for Flush to report.
func writeFrameHead(out *bufio.Writer, status int, length int64) {
	head := append(strconv.AppendInt(out.AvailableBuffer(), int64(status), 10), ' ')
	_, _ = out.Write(append(strconv.AppendInt(head, length, 10), '\n'))
}

func serveNetHTTP(r *rig) error {
	roots, err := loadRoots(r.Cert)
	if err != nil {
		return err
	}
	client := http.Client{Transport: &http.Transport{
		MaxIdleConnsPerHost: 1024,
		DisableCompression:  true,
		TLSClientConfig:     &tls.Config{RootCAs: roots},
	}}
	return serveFetches(r, func(out *bufio.Writer, url string) error {
		response, err := client.Get(url)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		writeFrameHead(out, response.StatusCode, response.ContentLength)
		_, err = out.ReadFrom(response.Body)
		return err
	})
}

func serveFastHTTP(r *rig) error {
	roots, err := loadRoots(r.Cert)
	if err != nil {
		return err
	}
	client := fasthttp.HostClient{
		Addr:                r.Web,
		IsTLS:               r.UpstreamTLS,
		TLSConfig:           &tls.Config{RootCAs: roots},
		MaxConns:            1024,
		MaxResponseBodySize: 64 * kb,
		StreamResponseBody:  r.Size > 64*kb,
	}
	return serveFetches(r, func(out *bufio.Writer, url string) error {
		request, response := fasthttp.AcquireRequest(), fasthttp.AcquireResponse()
		defer fasthttp.ReleaseRequest(request)
		defer fasthttp.ReleaseResponse(response)
		request.SetRequestURI(url)
		if err := client.Do(request, response); err != nil {
			return err
		}
		writeFrameHead(out, response.StatusCode(), int64(response.Header.ContentLength()))
		return response.BodyWriteTo(out)
	})
}
