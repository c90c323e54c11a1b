//go:build linux

package httpclient_test

import (
	"bufio"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/eventloop/httpclient"
	"github.com/caddy-ioloop/ioloop/internal/looptest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type (
	request = httpclient.Request
	fields  = []httpclient.Field
	signal  = eventloop.Future[struct{}]
)

// A rig is a client on a loop of its own.
type rig struct {
	t      *testing.T
	loop   *eventloop.Loop
	client *httpclient.Client
}

func newRig(t *testing.T, options httpclient.Options) *rig {
	loop := looptest.Start(t)
	return &rig{t, loop, httpclient.New(loop, options)}
}

func (r *rig) do(f func()) { looptest.Do(r.t, r.loop, f) }

// A call is a fetch that has been started.
type call struct {
	*rig
	future *eventloop.Future[*httpclient.Response]
}

func (r *rig) start(req request) *call {
	c := &call{rig: r}
	r.do(func() {
		c.future = r.client.Fetch(r.loop, req)
		c.future.AddDoneCallback(func(*httpclient.Response, error) {})
	})
	return c
}

func (r *rig) get(url string) *call { return r.start(request{URL: url}) }

func (c *call) wait() (*httpclient.Response, error) {
	c.t.Helper()
	return looptest.Await(c.t, c.loop, func() *eventloop.Future[*httpclient.Response] { return c.future })
}

func (c *call) expect(status int, body string) *httpclient.Response {
	c.t.Helper()
	response, err := c.wait()
	if err != nil {
		c.t.Fatalf("got %v, want %d %.80q", err, status, body)
	}
	if response.Status != status || string(response.Body) != body {
		c.t.Fatalf("got %d %.200q, want %d %.200q", response.Status, response.Body, status, body)
	}
	return response
}

func (c *call) expectError(want error) {
	c.t.Helper()
	if response, err := c.wait(); !errors.Is(err, want) {
		c.t.Fatalf("got response %.200v and error %v, want %v", response, err, want)
	}
}

func serve(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(func() { server.CloseClientConnections(); server.Close() })
	return server.URL
}

// A puppet is a server whose every move the test makes.
type puppet struct {
	t        *testing.T
	listener net.Listener
	url      string
}

func newPuppet(t *testing.T) *puppet {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	return &puppet{t, listener, "http://" + listener.Addr().String()}
}

type peer struct {
	net.Conn
	t      *testing.T
	reader *bufio.Reader
}

func newPeer(t *testing.T, conn net.Conn) *peer {
	conn.SetDeadline(time.Now().Add(looptest.Patience))
	t.Cleanup(func() { conn.Close() })
	return &peer{conn, t, bufio.NewReader(conn)}
}

func (p *puppet) acceptWithin(patience time.Duration) (net.Conn, error) {
	p.listener.(interface{ SetDeadline(time.Time) error }).SetDeadline(time.Now().Add(patience))
	return p.listener.Accept()
}

func (p *puppet) accept() *peer {
	p.t.Helper()
	conn, err := p.acceptWithin(looptest.Patience)
	must(p.t, err)
	return newPeer(p.t, conn)
}

func (p *puppet) expectNoConnection() {
	p.t.Helper()
	if conn, err := p.acceptWithin(50 * time.Millisecond); err == nil {
		conn.Close()
		p.t.Fatal("the client made another connection")
	}
}

// receive reads a request, which must be for target.
func (p *peer) receive(target string) *peer {
	p.t.Helper()
	got, err := http.ReadRequest(p.reader)
	must(p.t, err)
	io.Copy(io.Discard, got.Body)
	if got.RequestURI != target {
		p.t.Fatalf("got a request for %s, want %s", got.RequestURI, target)
	}
	return p
}

func (p *peer) send(text string) *peer {
	io.WriteString(p, text)
	return p
}

func (p *peer) expectClosed() {
	p.t.Helper()
	var timeout net.Error
	if rest, err := io.ReadAll(p.reader); len(rest) > 0 || errors.As(err, &timeout) && timeout.Timeout() {
		p.t.Fatalf("got %q and %v, want the connection closed", rest, err)
	}
}

const okResponse = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"

// warm leaves a connection in the client's pool, and returns its other end.
func (r *rig) warm(server *puppet) *peer {
	r.t.Helper()
	first := r.get(server.url + "/warm")
	conn := server.accept().receive("/warm").send(okResponse)
	first.expect(200, "ok")
	return conn
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
