//go:build linux

package fetch_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

// A webService is what fetch and lookup ask.
type webService struct {
	*httptest.Server
	t                    *testing.T
	requests, open, ever atomic.Int64 // the last two count connections
	held                 chan *heldRequest
}

func newWebService(t *testing.T, handler http.HandlerFunc) *webService {
	s := &webService{t: t, held: make(chan *heldRequest, 4096)}
	if handler == nil {
		handler = s.hold
	}
	s.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.requests.Add(1)
		handler(w, r)
	}))
	s.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		switch state {
		case http.StateNew:
			s.open.Add(1)
			s.ever.Add(1)
		case http.StateClosed, http.StateHijacked:
			s.open.Add(-1)
		}
	}
	t.Cleanup(func() { s.CloseClientConnections(); s.Close() })
	return s
}

// startWebService serves plain HTTP. With no handler, each request is held for the test to take with next.
func startWebService(t *testing.T, handler http.HandlerFunc) *webService {
	s := newWebService(t, handler)
	s.Start()
	return s
}

type heldRequest struct {
	*http.Request
	t     *testing.T
	reply chan http.HandlerFunc
}

func (s *webService) hold(w http.ResponseWriter, r *http.Request) {
	io.Copy(io.Discard, r.Body) // only then does net/http notice a client that leaves
	held := &heldRequest{r, s.t, make(chan http.HandlerFunc, 1)}
	s.held <- held
	select {
	case handler := <-held.reply:
		handler(w, r)
	case <-r.Context().Done():
	}
}

func (s *webService) next() *heldRequest {
	s.t.Helper()
	return harness.Receive(s.t, "a request", s.held)
}

// nextByPath takes n requests, in whatever order they come.
func (s *webService) nextByPath(n int) map[string]*heldRequest {
	s.t.Helper()
	byPath := map[string]*heldRequest{}
	for range n {
		request := s.next()
		byPath[request.URL.Path] = request
	}
	return byPath
}

func (s *webService) expectRequests(want int) {
	s.t.Helper()
	if got := s.requests.Load(); got != int64(want) {
		s.t.Fatalf("the service has had %d requests, want %d", got, want)
	}
}

func (r *heldRequest) answer(status int, body string) { r.reply <- respondWith(status, body) }

func (r *heldRequest) expectCancelled() {
	r.t.Helper()
	harness.Receive(r.t, "the request to be cancelled", r.Context().Done())
}

func respondWith(status int, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", strconv.Itoa(len(body)))
		w.WriteHeader(status)
		io.WriteString(w, body)
	}
}

// respondRaw sends text in place of a response, and closes.
func respondRaw(text string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		conn, _, _ := w.(http.Hijacker).Hijack()
		io.WriteString(conn, text)
		conn.Close()
	}
}

// respondWithTarget answers with the path and query, as they were sent.
func respondWithTarget(w http.ResponseWriter, r *http.Request) { io.WriteString(w, r.RequestURI) }

func fetchFrame(status int, body string) string {
	return fmt.Sprintf("%d %d\n%s\n", status, len(body), body)
}

// httpDirective writes a fetch or a lookup with its options.
func httpDirective(name, url string, options ...string) string {
	return name + " " + url + " {\n" + strings.Join(options, "\n") + "\n}\n"
}

// fetchLines is a fetch whose lines are paths of the service.
func (s *webService) fetchLines(options ...string) string {
	return httpDirective("fetch", s.URL+"/{l4.line}", options...)
}

func expectMetricLine(t *testing.T, caddy *harness.Caddy, format string, args ...any) {
	t.Helper()
	line := fmt.Sprintf(format, args...)
	harness.Eventually(t, "the metric "+line, func() bool { return strings.Contains(caddy.Get("/metrics"), line+"\n") })
}
