//go:build linux

package httpclient_test

import (
	"crypto/tls"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop/httpclient"
	"github.com/caddy-ioloop/ioloop/internal/looptest"
)

const (
	statusOK = "HTTP/1.1 200 OK\r\n"
	chunked  = statusOK + "Transfer-Encoding: chunked\r\n\r\n"
)

func padded(start, end string, size int) string {
	return start + strings.Repeat("x", size-len(start)-len(end)) + end
}

// eachCutting runs a test with the text sent whole, and then with its start sent byte by byte.
func eachCutting(t *testing.T, name, text string, test func(t *testing.T, send func(*peer))) {
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		test(t, func(p *peer) { p.send(text) })
		test(t, func(p *peer) {
			dribbled := min(len(text), 150)
			for i := range dribbled {
				p.send(text[i : i+1])
				time.Sleep(50 * time.Microsecond)
			}
			p.send(text[dribbled:])
		})
	})
}

func TestFramedResponsesLeaveTheConnectionUsable(t *testing.T) {
	for name, c := range map[string]struct {
		method, text string
		status       int
		body         string
	}{
		"length":             {"GET", okResponse, 200, "ok"},
		"empty":              {"GET", statusOK + "Content-Length: 0\r\n\r\n", 200, ""},
		"lengths agree":      {"GET", statusOK + "Content-Length: 2, 2\r\nContent-Length: 02\r\n\r\nok", 200, "ok"},
		"LF and lower case":  {"GET", "HTTP/1.1 404\ncontent-length:2\n\nno", 404, "no"},
		"folded":             {"GET", statusOK + "Content-Length:\r\n\t2\r\n\r\nok", 200, "ok"},
		"chunks":             {"GET", chunked + "1;a=b\r\no\r\nA \r\n0123456789\r\n0\r\nSum: 1\r\n\r\n", 200, "o0123456789"},
		"interim":            {"GET", "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Hints\r\nLink: x\r\n\r\n" + okResponse, 200, "ok"},
		"HEAD with length":   {"HEAD", statusOK + "Content-Length: 999999999999\r\n\r\n", 200, ""},
		"HEAD with chunks":   {"HEAD", chunked, 200, ""},
		"204":                {"GET", "HTTP/1.1 204 No Content\r\n\r\n", 204, ""},
		"304":                {"GET", "HTTP/1.1 304 Not Modified\r\nContent-Length: 7\r\n\r\n", 304, ""},
		"HEAD with a coding": {"HEAD", statusOK + "Transfer-Encoding: gzip, chunked\r\n\r\n", 200, ""},
		"304 with both":      {"GET", "HTTP/1.1 304\r\nContent-Length: 7\r\nTransfer-Encoding: chunked\r\n\r\n", 304, ""},
		"longest head":       {"GET", padded(statusOK+"Content-Length: 2\r\nA: ", "\r\n\r\n", 64<<10) + "ok", 200, "ok"},
		"longest trailers":   {"GET", chunked + "0\r\n" + padded("A: ", "\r\n\r\n", 64<<10), 200, ""},
		"HTTP/1.0 kept":      {"GET", "HTTP/1.0 200 OK\r\nConnection: Keep-Alive\r\nContent-Length: 2\r\n\r\nok", 200, "ok"},
	} {
		eachCutting(t, name, c.text, func(t *testing.T, send func(*peer)) {
			r, server := newRig(t, httpclient.Options{}), newPuppet(t)
			first := r.start(request{Method: c.method, URL: server.url})
			conn := server.accept().receive("/")
			send(conn)
			first.expect(c.status, c.body)

			second := r.get(server.url + "/again")
			conn.receive("/again").send(okResponse)
			second.expect(200, "ok")
		})
	}
}

func TestBadResponsesAreErrors(t *testing.T) {
	malformed, cut := httpclient.ErrBadResponse, httpclient.ErrIncomplete
	for name, c := range map[string]struct {
		text string
		want error
	}{
		"another protocol":  {"SSH-2.0-OpenSSH", malformed},
		"short status":      {"HTTP/1.1 20 OK\r\n\r\n", malformed},
		"long status":       {"HTTP/1.1 2000\r\n\r\n", malformed},
		"upgrade":           {"HTTP/1.1 101 Switching\r\n\r\n", malformed},
		"no colon":          {statusOK + "oops\r\n\r\n", malformed},
		"space in a name":   {statusOK + "Content-Length : 2\r\n\r\nok", malformed},
		"bare CR":           {statusOK + "A: b\rc\r\n\r\n", malformed},
		"signed length":     {statusOK + "Content-Length: +2\r\n\r\nok", malformed},
		"huge length":       {statusOK + "Content-Length: 99999999999999999999\r\n\r\n", malformed},
		"lengths differ":    {statusOK + "Content-Length: 2\r\nContent-Length: 3\r\n\r\nok!", malformed},
		"length and chunks": {statusOK + "Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", malformed},
		"unknown coding":    {statusOK + "Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n", malformed},
		"HTTP/1.0 chunks":   {"HTTP/1.0 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", malformed},
		"bad chunk size":    {chunked + "0x2\r\nok\r\n0\r\n\r\n", malformed},
		"overlong chunk":    {chunked + "1\r\nok\r\n0\r\n\r\n", malformed},
		"head a byte over":  {padded(statusOK+"A: ", "\r\n\r\n", 64<<10+1), malformed},
		"endless head":      {statusOK + strings.Repeat("A: b\r\n", 11_000), malformed},
		"endless interims":  {strings.Repeat("HTTP/1.1 100 Continue\r\n\r\n", 3000), malformed},
		"endless extension": {chunked + "1;" + strings.Repeat("x", 5000), malformed},
		"endless trailers":  {chunked + "0\r\n" + strings.Repeat("A: b\r\n", 11_000), malformed},
		"nothing":           {"", cut},
		"cut head":          {statusOK, cut},
		"cut body":          {statusOK + "Content-Length: 3\r\n\r\nok", cut},
		"no last chunk":     {chunked + "2\r\nok\r\n", cut},
		"cut trailers":      {chunked + "2\r\nok\r\n0\r\n", cut},
		"too long a length": {statusOK + "Content-Length: 6\r\n\r\n", httpclient.ErrBodyTooLarge},
		"too many chunks":   {chunked + "3\r\nabc\r\n3\r\nabc\r\n0\r\n\r\n", httpclient.ErrBodyTooLarge},
		"too much to EOF":   {statusOK + "\r\nabcabc", httpclient.ErrBodyTooLarge},
	} {
		eachCutting(t, name, c.text, func(t *testing.T, send func(*peer)) {
			r, server := newRig(t, httpclient.Options{}), newPuppet(t)
			fetch := r.start(request{URL: server.url, MaxBody: 5})
			conn := server.accept().receive("/")
			send(conn)
			conn.Close()
			fetch.expectError(c.want)
		})
	}
}

func TestBodyToEOFIsWholeOnlyAfterACleanEnd(t *testing.T) {
	for name, c := range map[string]struct {
		scheme string
		end    func(conn, socket net.Conn)
		whole  bool
	}{
		"FIN":          {"http", func(conn, _ net.Conn) { conn.Close() }, true},
		"reset":        {"http", func(_, socket net.Conn) { socket.(*net.TCPConn).SetLinger(0); socket.Close() }, false},
		"close_notify": {"https", func(conn, _ net.Conn) { conn.Close() }, true},
		"bare FIN":     {"https", func(_, socket net.Conn) { socket.Close() }, false},
	} {
		t.Run(name, func(t *testing.T) {
			r, server := newRig(t, httpclient.Options{TLS: looptest.ClientTLS()}), newPuppet(t)
			fetch := r.get(c.scheme + "://" + server.listener.Addr().String())
			conn := server.accept()
			socket := conn.Conn
			if c.scheme == "https" {
				conn = newPeer(t, tls.Server(socket, looptest.ServerTLS()))
			}
			c.end(conn.receive("/").send(statusOK+"\r\nall of it"), socket)
			if c.whole {
				fetch.expect(200, "all of it")
			} else {
				fetch.expectError(httpclient.ErrIncomplete)
			}
		})
	}
}

func TestHeaderIsLookedUpInAnyCase(t *testing.T) {
	r, server := newRig(t, httpclient.Options{}), newPuppet(t)
	fetch := r.get(server.url)
	server.accept().receive("/").send("HTTP/1.1 204\r\nx-one:  a: b \r\nX-One: second\r\n\r\n")
	header := fetch.expect(204, "").Header
	if one, missing := header.Get("X-ONE"), header.Get("X-On"); one != "a: b" || missing != "" {
		t.Errorf("got %q and %q", one, missing)
	}
}
