package layer4

import (
	"errors"
	"net/netip"
	"strconv"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/eventloop"
)

// A Host is the process that handlers run in. The ioloop app brings one.
type Host interface {
	Loops() []*eventloop.Loop
	Log() *zap.Logger
}

var host Host = noHost{}

// SetHost is for the host's own init.
func SetHost(h Host) { host = h }

// noHost serves a program that lacks the app, such as a unit test.
type noHost struct{}

func (noHost) Loops() []*eventloop.Loop { return nil }
func (noHost) Log() *zap.Logger         { return zap.NewNop() }

// Loops returns the loops that new clients go to. There are none until a config is active. Do not change the slice.
func Loops() []*eventloop.Loop { return host.Loops() }

// Log returns the logger for code on a loop, where a config's own would block.
// Entries go to the current config's logger from another goroutine, so their
// fields must not change afterwards. A message that repeats is thinned out: put
// in the message what makes an entry worth having, and in fields the rest.
func Log() *zap.Logger { return host.Log() }

// Printable escapes, as Go would, all but printable ASCII, so that a peer's text cannot control a terminal.
func Printable(text string) string {
	if !strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' }) {
		return text
	}
	quoted := strconv.QuoteToASCII(text)
	return quoted[1 : len(quoted)-1]
}

var collectors []prometheus.Collector

// RegisterMetrics adds collectors to the metrics of every config. Call it from
// init. They belong to the process, so a reload does not reset them.
func RegisterMetrics(more ...prometheus.Collector) { collectors = append(collectors, more...) }

// ExposeMetrics is for the host. It adds all collectors to a config's registry, unless they are there.
func ExposeMetrics(ctx caddy.Context) error {
	for _, collector := range collectors {
		err := ctx.GetMetricsRegistry().Register(collector)
		if _, again := errors.AsType[prometheus.AlreadyRegisteredError](err); err != nil && !again {
			return err
		}
	}
	return nil
}

// An App is the config that a module is part of. Call its methods from the module's Provision.
type App interface {
	// OnStart has f run when the config starts, which under `caddy validate` is never. An error fails the config.
	OnStart(f func() error)

	// OnActive has f run once all of Caddy's config has loaded, just before it gets its first
	// client. On a reload that is before the old config's Cleanup. For a config that fails, f never runs.
	OnActive(f func())

	// OnRouted has f run, off the loops, once the config has ended or failed and its last client has reached
	// a [Terminal] handler or closed. Until then a handler can get a new client, even after its Cleanup.
	OnRouted(f func())
}

// AppOf returns the app of the config that is being provisioned.
func AppOf(ctx caddy.Context) (App, error) {
	if app := scopeOf(ctx).server.App; app != nil {
		return app, nil
	}
	app, err := ctx.App("ioloop")
	if err != nil {
		return nil, err
	}
	return app.(App), nil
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

	// AsSession answers for [Client.Session], and EndAfterReplies does the work of [Session.EndAfterReplies].
	AsSession() *Session
	EndAfterReplies(each int)

	// Received is called for each datagram on its way to the receiver, and told whether it passed the filters.
	Received(passed bool)
	// Sent is called for each datagram to the client that passed them.
	Sent()
}

// MakeSession is for the host, which then gives the Session to [Router.HandleSession].
func MakeSession(flow *eventloop.Flow, id uint64, origin SessionOrigin) Session {
	return Session{Flow: flow, Client: Client{origin: origin, id: id}}
}

func (s *Session) host() SessionOrigin { return s.shared().origin.(SessionOrigin) }

// A Socket is a client's stream, or its flow of datagrams.
type Socket interface {
	Loop() *eventloop.Loop
	RemoteAddr() netip.AddrPort
	LocalAddr() netip.AddrPort
}
