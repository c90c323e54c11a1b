//go:build linux

package web_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"

	"go.uber.org/goleak"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/eventloop/web"
	"github.com/caddy-ioloop/ioloop/internal/looptest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type site struct {
	*httptest.Server
	t *testing.T
}

func eachProtocol(t *testing.T, handler http.Handler, test func(*testing.T, site)) {
	for name, http2 := range map[string]bool{"HTTP 1": false, "HTTP 2": true} {
		t.Run(name, func(t *testing.T) {
			server := httptest.NewUnstartedServer(handler)
			server.EnableHTTP2 = http2
			server.StartTLS()
			t.Cleanup(server.Close)
			server.Client().Timeout = looptest.Patience
			test(t, site{server, t})
		})
	}
}

// ask calls inspect with the response to a form, which may be empty.
func (s site) ask(ctx context.Context, path, form string, inspect func(*http.Response)) {
	s.t.Helper()
	request, _ := http.NewRequestWithContext(ctx, http.MethodPost, s.URL+path, strings.NewReader(form))
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	response, err := s.Client().Do(request)
	if err != nil {
		s.t.Fatal(err)
	}
	defer response.Body.Close()
	inspect(response)
}

func (s site) expect(path, form string, status int, body string) (header http.Header) {
	s.t.Helper()
	s.ask(s.t.Context(), path, form, func(response *http.Response) {
		header = response.Header
		if got, err := io.ReadAll(response.Body); err != nil || response.StatusCode != status || string(got) != body {
			s.t.Errorf("got %d %q, %v; want %d %q", response.StatusCode, got, err, status, body)
		}
	})
	return header
}

func TestACoroutineAwaitsAndThenAnswers(t *testing.T) {
	handler := web.NewHandler(func(co *eventloop.Coroutine, w *web.Response, r *http.Request) error {
		eventloop.Sleep(co, time.Millisecond).Await(co)
		w.Header().Set("Mood", "fine")
		w.WriteHeader(http.StatusCreated)
		fmt.Fprint(w, "hello, ", r.FormValue("name"))
		return nil
	}, looptest.Start(t), looptest.Start(t))
	handler.MaxBody = 8
	eachProtocol(t, handler, func(t *testing.T, s site) {
		if header := s.expect("/", "name=Ada", 201, "hello, Ada"); header.Get("Mood") != "fine" || header.Get("Content-Length") != "10" {
			t.Errorf("got the header %v", header)
		}
		s.expect("/?name=Bo", "", 201, "hello, Bo")
		s.expect("/", "name=Adam", 413, "the body is over 8 bytes\n")
	})
}

func TestARequestHasItsTrailers(t *testing.T) {
	eachProtocol(t, web.NewHandler(func(_ *eventloop.Coroutine, w *web.Response, r *http.Request) error {
		w.Header().Set("Sum", r.Trailer.Get("Sum"))
		return nil
	}, looptest.Start(t)), func(t *testing.T, s site) {
		request, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, s.URL, io.NopCloser(strings.NewReader("1+2")))
		request.Trailer = http.Header{"Sum": {"3"}}
		response, err := s.Client().Do(request)
		if err != nil {
			t.Fatal(err)
		}
		defer response.Body.Close()
		if got := response.Header.Get("Sum"); got != "3" {
			t.Errorf("the trailer is %q, want 3", got)
		}
	})
}

func TestAFailureIsA500BeforeTheFirstFlushAndACutAfterIt(t *testing.T) {
	loop, _ := looptest.StartReporting(t)
	eachProtocol(t, web.NewHandler(func(co *eventloop.Coroutine, w *web.Response, r *http.Request) error {
		fmt.Fprint(w, "half")
		switch r.URL.Path {
		case "/flush":
			w.Flush().Await(co)
		case "/panic":
			panic("secret")
		case "/cancelled":
			return fmt.Errorf("secret: %w", context.Canceled)
		}
		return errors.New("secret")
	}, loop), func(t *testing.T, s site) {
		s.expect("/", "", 500, "Internal Server Error\n")
		s.expect("/panic", "", 500, "Internal Server Error\n")
		s.expect("/cancelled", "", 500, "Internal Server Error\n")
		s.ask(t.Context(), "/flush", "", func(response *http.Response) {
			if body, err := io.ReadAll(response.Body); err == nil {
				t.Errorf("%q looks whole", body)
			}
		})
	})
}

func TestAFlushReachesTheClientWhoseLeavingCancelsTheCoroutine(t *testing.T) {
	unwound := make(chan struct{}, 1)
	eachProtocol(t, web.NewHandler(func(co *eventloop.Coroutine, w *web.Response, _ *http.Request) error {
		defer func() { unwound <- struct{}{} }()
		fmt.Fprint(w, "wait")
		w.Flush()
		_, err := eventloop.Sleep(co, time.Hour).Await(co)
		return err
	}, looptest.Start(t)), func(t *testing.T, s site) {
		s.ask(t.Context(), "/", "a=b", func(response *http.Response) {
			if _, err := io.ReadFull(response.Body, make([]byte, 4)); err != nil {
				t.Error(err)
			}
		})
		looptest.Receive(t, unwound)
	})
}

func TestAClientThatDoesNotReadHoldsBackItsCoroutineAndNotTheLoop(t *testing.T) {
	const pieces = 2000
	var flushed atomic.Int64
	loop, unwound := looptest.Start(t), make(chan struct{}, 1)
	eachProtocol(t, web.NewHandler(func(co *eventloop.Coroutine, w *web.Response, _ *http.Request) error {
		defer func() { unwound <- struct{}{} }()
		for flushed.Store(0); flushed.Load() < pieces; flushed.Add(1) {
			w.Write(make([]byte, 64<<10))
			w.Flush().Await(co)
		}
		return nil
	}, loop), func(t *testing.T, s site) {
		s.ask(t.Context(), "/", "", func(*http.Response) {
			looptest.Eventually(t, "the output has stalled", func() bool {
				before := flushed.Load()
				time.Sleep(50 * time.Millisecond)
				return looptest.Get(t, loop, flushed.Load) == before
			})
			if flushed.Load() == pieces {
				t.Error("the coroutine did not wait for its client")
			}
		})
		looptest.Receive(t, unwound)
	})
}

func TestALargeResponseIsWholeAndIsCopiedOnce(t *testing.T) {
	const size = 8 << 20
	want := make([]byte, size)
	rand.NewChaCha8([32]byte{}).Read(want)
	var allocated atomic.Uint64
	eachProtocol(t, web.NewHandler(func(_ *eventloop.Coroutine, w *web.Response, _ *http.Request) error {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		for rest, n := bytes.NewBuffer(want), 1; rest.Len() > 0; n = n * 3 % 100_003 {
			w.Write(rest.Next(n))
		}
		runtime.ReadMemStats(&after)
		allocated.Store(after.TotalAlloc - before.TotalAlloc)
		return nil
	}, looptest.Start(t)), func(t *testing.T, s site) {
		s.ask(t.Context(), "/", "", func(response *http.Response) {
			if got, err := io.ReadAll(response.Body); err != nil || !bytes.Equal(got, want) {
				t.Errorf("got %d bytes that are not the body, and %v", len(got), err)
			}
		})
		if allocated.Load() > 2*size {
			t.Errorf("writing %d bytes allocated %d", size, allocated.Load())
		}
	})
}

func TestRequestsPassOverALoopThatIsStuck(t *testing.T) {
	stuck, release := looptest.StartWith(t, eventloop.Options{Blocked: func(string) {}}), make(chan struct{})
	defer close(release)
	var entered atomic.Bool
	stuck.Post(func() { entered.Store(true); <-release })
	looptest.Eventually(t, "the loop is stuck", func() bool { return entered.Load() && stuck.Stuck() })
	eachProtocol(t, web.NewHandler(func(*eventloop.Coroutine, *web.Response, *http.Request) error {
		return nil
	}, stuck, looptest.Start(t)), func(_ *testing.T, s site) {
		s.expect("/", "", 200, "")
		s.expect("/", "", 200, "")
	})
}

func TestABodyThatIsTooLargeOrTooSlowIsRefusedForThatReason(t *testing.T) {
	handler := web.NewHandler(func(*eventloop.Coroutine, *web.Response, *http.Request) error { return nil }, looptest.Start(t))
	for length, want := range map[int64]int{handler.MaxBody + 1: 413, handler.MaxBody: 408} {
		request := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/", iotest.ErrReader(os.ErrDeadlineExceeded))
		request.ContentLength = length
		response := httptest.NewRecorder()
		if handler.ServeHTTP(response, request); response.Code != want {
			t.Errorf("a body of %d bytes that never comes got %d, want %d", length, response.Code, want)
		}
	}
}

func TestAClosedLoopsRequestsGetA503(t *testing.T) {
	loop, stop := looptest.StartStoppable(t, eventloop.Options{})
	eachProtocol(t, web.NewHandler(func(co *eventloop.Coroutine, _ *web.Response, _ *http.Request) error {
		loop.Stop()
		_, err := eventloop.Sleep(co, time.Hour).Await(co)
		return err
	}, loop), func(_ *testing.T, s site) {
		s.expect("/", "", 503, "Service Unavailable\n")
		stop()
	})
}
