// Package web answers HTTP requests with coroutines on an event loop, as Tornado's RequestHandler does.
//
//	http.Handle("GET /later", web.NewHandler(func(co *eventloop.Coroutine, w *web.Response, r *http.Request) error {
//		if _, err := eventloop.Sleep(co, time.Second).Await(co); err != nil {
//			return err
//		}
//		fmt.Fprintln(w, "hello,", r.FormValue("name"))
//		return nil
//	}, loop))
//
// Package net/http does the serving, so its routing, middleware, TLS and HTTP/2 all apply.
package web

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"slices"
	"sync/atomic"

	"github.com/caddy-ioloop/ioloop/eventloop"
)

const defaultMaxBody = 10 << 20

// errStopped is no failure of the Func's, and so is not logged.
var errStopped = errors.New("the client has left, or the loop has closed")

// A Func answers one request, as a coroutine. It is cancelled if the client leaves.
// The request's body is in memory, so reading it does not block.
//
// An error is logged with [log/slog], and the client gets status 500 in place of
// what was written. After a Flush, the response is cut off instead.
type Func func(co *eventloop.Coroutine, w *Response, r *http.Request) error

// A Handler is an [http.Handler] that runs a [Func] on a loop.
type Handler struct {
	// MaxBody bounds a request's body. A larger one gets status 413. NewHandler sets it to 10 MiB.
	MaxBody int64

	serve    Func
	loops    []*eventloop.Loop
	requests atomic.Uint64
}

// NewHandler returns a Handler that gives requests to the loops in turn, passing over any that is stuck.
// With one loop, what requests share needs no lock. Once a loop is closed, its requests get status 503.
func NewHandler(serve Func, loops ...*eventloop.Loop) *Handler {
	if len(loops) == 0 {
		panic("web.NewHandler needs at least one loop")
	}
	return &Handler{MaxBody: defaultMaxBody, serve: serve, loops: slices.Clone(loops)}
}

// ServeHTTP does all that can block: it reads the body, and writes what the coroutine hands over.
func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	r, ok := h.withBodyRead(w, r)
	if !ok {
		return
	}
	loop := h.nextLoop()
	response := &Response{header: w.Header().Clone(), handedOver: make(chan struct{}, 1)}
	if !loop.Post(func() { response.start(loop, h.serve, r) }) {
		fail(w, r, false, errStopped)
		return
	}

	for begun := false; ; {
		select {
		case <-response.handedOver:
		case <-r.Context().Done():
			loop.Post(response.cancel)
			fail(w, r, begun, errStopped)
			return
		}
		for _, p := range response.takeParts() {
			if p.err != nil {
				fail(w, r, begun, p.err)
				return
			}
			err := p.writeTo(w)
			begun = true
			switch {
			case p.flushed == nil:
				return
			case err != nil:
				loop.Post(response.cancel)
				panic(http.ErrAbortHandler)
			}
			p.flushed.PostResult(struct{}{}, nil)
		}
	}
}

func (h *Handler) nextLoop() (loop *eventloop.Loop) {
	turn := h.requests.Add(1)
	for i := range uint64(len(h.loops)) {
		loop = h.loops[(turn+i)%uint64(len(h.loops))]
		if !loop.Stuck() {
			break
		}
	}
	return loop
}

// withBodyRead returns a copy of r that a cancelled coroutine may still use after ServeHTTP has returned.
func (h *Handler) withBodyRead(w http.ResponseWriter, r *http.Request) (_ *http.Request, ok bool) {
	if r.Body == nil || r.Body == http.NoBody {
		return r.Clone(r.Context()), true
	}
	content, err := h.readBody(w, r)
	switch over, tooLarge := errors.AsType[*http.MaxBytesError](err); {
	case tooLarge:
		http.Error(w, fmt.Sprintf("the body is over %d bytes", over.Limit), http.StatusRequestEntityTooLarge)
	case errors.Is(err, os.ErrDeadlineExceeded):
		http.Error(w, "the body did not come in time", http.StatusRequestTimeout)
	case err != nil:
		http.Error(w, "the body is incomplete", http.StatusBadRequest)
	}
	r = r.Clone(r.Context()) // only now does it have its trailers
	r.Body = io.NopCloser(bytes.NewReader(content))
	return r, err == nil
}

func (h *Handler) readBody(w http.ResponseWriter, r *http.Request) ([]byte, error) {
	if r.ContentLength > h.MaxBody {
		return nil, &http.MaxBytesError{Limit: h.MaxBody}
	}
	return io.ReadAll(http.MaxBytesReader(w, r.Body, h.MaxBody))
}

func fail(w http.ResponseWriter, r *http.Request, begun bool, err error) {
	status := http.StatusServiceUnavailable
	if clientLeft := errors.Is(err, eventloop.ErrCanceled) && r.Context().Err() != nil; !clientLeft && !errors.Is(err, errStopped) {
		status = http.StatusInternalServerError
		slog.ErrorContext(r.Context(), "request failed", "method", r.Method, "path", r.URL.EscapedPath(), "error", err)
	}
	if begun {
		panic(http.ErrAbortHandler) // which is how net/http is told to cut a response
	}
	http.Error(w, http.StatusText(status), status)
}
