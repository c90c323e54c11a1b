package web

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"sync"

	"github.com/caddy-ioloop/ioloop/eventloop"
)

// A Response is an [http.ResponseWriter] that never blocks. What is written to it
// is kept until Flush, or until the coroutine returns. Use it only on its loop.
type Response struct {
	running *eventloop.Future[struct{}]
	header  http.Header
	status  int
	body    body
	begun   bool // the status and header have been handed over

	mutex      sync.Mutex
	parts      []part
	handedOver chan struct{}
}

// A part is what the loop hands over to net/http's goroutine.
type part struct {
	status  int // in the first part only
	header  http.Header
	body    body
	flushed *eventloop.Future[struct{}] // nil in the last part
	err     error                       // the coroutine's
}

// Header returns the header, which may be changed until the first Flush. After that only trailers count.
func (w *Response) Header() http.Header { return w.header }

// WriteHeader sets the status, unless that has been set. The default is 200. A status of 1xx is not supported.
func (w *Response) WriteHeader(status int) {
	if status < 200 || status > 999 {
		panic(fmt.Sprintf("web: %d is not a final status; give one from 200 to 999", status))
	}
	w.status = cmp.Or(w.status, status)
}

// Write adds a copy of p to the body.
func (w *Response) Write(p []byte) (int, error) {
	if w.running.Done() {
		return 0, eventloop.ErrCanceled
	}
	w.body.append(p)
	return len(p), nil
}

// Flush sends what has been written. The Future is done when net/http has sent it,
// so a coroutine that awaits it goes at the client's pace.
func (w *Response) Flush() *eventloop.Future[struct{}] {
	flushed := eventloop.NewFuture[struct{}](w.running)
	if !flushed.Done() {
		w.handOver(part{flushed: flushed})
	}
	return flushed
}

func (w *Response) start(loop *eventloop.Loop, serve Func, r *http.Request) {
	returned := false
	w.running = eventloop.Go(loop, func(co *eventloop.Coroutine) (struct{}, error) {
		err := serve(co, w, r)
		returned = true
		return struct{}{}, err
	})
	w.running.AddDoneCallback(func(_ struct{}, err error) {
		if !returned && errors.Is(err, eventloop.ErrCanceled) {
			err = errStopped
		}
		w.handOver(part{err: err, header: w.header.Clone()})
	})
}

func (w *Response) cancel() { w.running.Cancel() }

func (w *Response) handOver(p part) {
	if !w.begun {
		w.begun, p.status, p.header = true, cmp.Or(w.status, http.StatusOK), w.header.Clone()
	}
	p.body, w.body = w.body, body{}

	w.mutex.Lock()
	w.parts = append(w.parts, p)
	w.mutex.Unlock()
	select {
	case w.handedOver <- struct{}{}:
	default:
	}
}

func (w *Response) takeParts() (parts []part) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	parts, w.parts = w.parts, nil
	return parts
}

func (p part) writeTo(w http.ResponseWriter) error {
	if p.header != nil {
		clear(w.Header())
		maps.Copy(w.Header(), p.header)
	}
	if p.status != 0 {
		w.WriteHeader(p.status)
	}
	if err := p.body.moveTo(w); err != nil && !errors.Is(err, http.ErrBodyNotAllowed) {
		return err
	}
	if p.flushed != nil {
		if err := http.NewResponseController(w).Flush(); !errors.Is(err, http.ErrNotSupported) {
			return err
		}
	}
	return nil
}
