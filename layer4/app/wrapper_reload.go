package app

import (
	"context"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyevents"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

const (
	// firstRequestTime is how long after connecting a site's client can hold up a reload.
	firstRequestTime = time.Second
	// settleTime covers the steps of net/http that report no state.
	settleTime = 50 * time.Millisecond
)

// firstRequests holds up the end of a config while its HTTP server has new clients. Once
// net/http is shutting down, it closes a connection whose request it reads, with no answer.
type firstRequests struct {
	wrapper *ListenerWrapper

	mu      sync.Mutex
	pending map[net.Conn]time.Time // until when each is waited for
}

func awaitFirstRequests(ctx caddy.Context, w *ListenerWrapper, host *caddyhttp.Server) error {
	events, err := ctx.App("events")
	if err != nil {
		return err
	}
	f := &firstRequests{wrapper: w, pending: map[net.Conn]time.Time{}}
	host.RegisterConnState(f.noteState)
	return events.(*caddyevents.App).On("stopping", f) // which comes before any app's Stop
}

func (f *firstRequests) noteState(conn net.Conn, state http.ConnState) {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch _, isFirst := f.pending[conn]; {
	case state == http.StateNew:
		f.pending[conn] = time.Now().Add(firstRequestTime)
	case state == http.StateActive && isFirst:
		f.pending[conn] = time.Now().Add(settleTime)
	default:
		delete(f.pending, conn)
	}
}

// Handle implements caddyevents.Handler. New clients go to the next config meanwhile.
func (f *firstRequests) Handle(context.Context, caddy.Event) error {
	lastAccept, replaced := f.wrapper.shared.HandOver(f.wrapper.ports)
	for limit := time.Now().Add(firstRequestTime); replaced && time.Now().Before(limit); time.Sleep(settleTime / 10) {
		if time.Since(lastAccept) > settleTime && !f.anyPending() {
			break
		}
	}
	return nil
}

func (f *firstRequests) anyPending() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	now := time.Now()
	for _, until := range f.pending {
		if now.Before(until) {
			return true
		}
	}
	return false
}
