package exampletest

import (
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/caddy-ioloop/ioloop/internal/looptest"
)

// A Site is a web application that is being served.
type Site struct {
	*httptest.Server
	t *testing.T
}

// Serve serves handler until the test ends.
func Serve(t *testing.T, handler http.Handler) Site {
	server := httptest.NewServer(handler)
	server.Client().Timeout = looptest.Patience
	t.Cleanup(server.Close)
	return Site{server, t}
}

// Get asks for a page, and returns once its header has come. The function waits for the body, which must be want.
func (s Site) Get(path string) (expect func(want string)) {
	s.t.Helper()
	response, err := s.Client().Get(s.URL + path) //nolint:bodyclose // expect closes it
	if err != nil {
		s.t.Fatal(err)
	}
	return func(want string) {
		s.t.Helper()
		defer response.Body.Close()
		if got, err := io.ReadAll(response.Body); err != nil || string(got) != want {
			s.t.Errorf("%s gave %q, %v; want %q", path, got, err, want)
		}
	}
}
