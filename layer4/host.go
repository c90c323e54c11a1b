package layer4

import (
	"errors"
	"net/netip"

	"github.com/caddyserver/caddy/v2"
	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/eventloop"
)

// Host has the calls for a program that gives clients to routes, as the ioloop app and layer4test do. A handler or
// matcher needs none of them, nor the types of their arguments: [ServerInfo], [Origin], [SessionOrigin] and [Socket].
type Host struct{}

// installed changes only during init. A program that lacks the app, such as a unit test, has no loops and no log.
var installed = struct {
	loops      func() []*eventloop.Loop
	log        func() *zap.Logger
	collectors []prometheus.Collector
}{loops: func() []*eventloop.Loop { return nil }, log: zap.NewNop}

// Install says, from init, what answers for [Loops] and [Log].
func (Host) Install(loops func() []*eventloop.Loop, log func() *zap.Logger) {
	installed.loops, installed.log = loops, log
}

// MakeConn returns a Conn to give to [Router.Handle].
func (Host) MakeConn(stream *eventloop.Stream, id uint64, origin Origin) Conn {
	return Conn{stream, Client{origin: origin, id: id}}
}

// ExposeMetrics adds all collectors to a config's registry, unless they are there.
func (Host) ExposeMetrics(ctx caddy.Context) error {
	for _, collector := range installed.collectors {
		err := ctx.GetMetricsRegistry().Register(collector)
		if _, again := errors.AsType[prometheus.AlreadyRegisteredError](err); err != nil && !again {
			return err
		}
	}
	return nil
}

// An Origin is the host's side of one [Client]: its socket, and the server that accepted it.
type Origin interface {
	Socket() Socket
	// Server returns the server's name.
	Server() string
	// ListensOn and ListensOnPath answer for [Client.CameInOn] and [Client.CameInOnPath].
	ListensOn(address netip.AddrPort) bool
	ListensOnPath(path string) bool

	// Admit is called before each handler. If the client is over a limit, it closes it and returns false.
	Admit(next Handler) bool
	// AddrsChanged is called by [Client.SetAddrs].
	AddrsChanged()
	// Unrouted takes a client for which no route is left.
	Unrouted()
}

// A SessionOrigin is the host's side of a [Session].
type SessionOrigin interface {
	Origin

	// AsSession answers for [Client.Session].
	AsSession() *Session
}

// MakeSession returns a Session to give to [Router.HandleSession].
func (Host) MakeSession(flow *eventloop.Flow, id uint64, origin SessionOrigin) Session {
	return Session{Flow: flow, Client: Client{origin: origin, id: id}}
}

// A Socket is a client's stream, or its flow of datagrams.
type Socket interface {
	Loop() *eventloop.Loop
	RemoteAddr() netip.AddrPort
	LocalAddr() netip.AddrPort
}
