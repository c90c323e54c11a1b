package server

import (
	"net/netip"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/tracing"
	"github.com/caddy-ioloop/ioloop/layer4/trace"
)

// startTrace gives a new client a trace, if it is logged or watched.
func (s *Settings) startTrace(c client) {
	var observe func(trace.Event)
	if hub := s.Process.watchers; hub.Watched() {
		observe = hub.Follow(c.known(), tracing.Server{Name: s.Name, Listen: s.Listen}, s.MayForward(c.Socket().RemoteAddr().Addr()))
	}
	if s.Log || observe != nil {
		c.known().SetValue(trace.Key{}, &trace.Trace{Local: c.Socket().LocalAddr(), Observe: observe})
	}
}

func endTrace(c client, cause eventloop.Cause, err error) {
	if t := c.known().Trace(); t.Watched() {
		t.Observe(tracing.Closed(cause, err, c.BytesIn(), c.BytesOut()))
	}
}

// traceRefusal is for a peer that is turned away before it is a client.
func (s *Settings) traceRefusal(peer netip.Addr, cause eventloop.Cause, why error) {
	if hub := s.Process.watchers; hub.Watched() {
		hub.Refuse(tracing.Server{Name: s.Name, Listen: s.Listen}, peer, cause, why)
	}
}
