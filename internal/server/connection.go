package server

import (
	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/layer4"
)

// A connection is a client's stream as its server holds it. Its life is this file,
// in order: it is screened, accepted, admitted, routed, run by handlers and closed.
type connection struct {
	layer4.Conn
	record
}

// serve takes a new stream through its life, on its loop.
func (s *Server) serve(stream *eventloop.Stream) {
	c := new(connection)
	c.accept(s.Settings, stream, c)
	c.OnClose(c.closed)

	wanted := countedForClient
	if s.MayForward(stream.RemoteAddr().Addr()) { // a load balancer is not counted, but its clients are
		wanted = countedForServer
	}
	c.rated = wanted == countedForClient
	if admit(c, wanted) {
		s.Router.Handle(&c.Conn)
	}
}

func (c *connection) accept(server *Settings, stream *eventloop.Stream, origin layer4.Origin) {
	c.Conn = layer4.Host{}.MakeConn(stream, server.Process.lastConnID.Add(1), origin)
	enrol(c, server, stream.Loop())
	c.ExpectDial(true) // until it is routed
	if server.IdleTimeout > 0 {
		c.SetIdleTimeout(server.IdleTimeout)
	}
}

func (c *connection) known() *layer4.Client { return &c.Client }

// Socket implements layer4.Origin.
func (c *connection) Socket() layer4.Socket { return c.Stream }

// AddrsChanged implements layer4.Origin.
func (c *connection) AddrsChanged() { readmit(c) }

// Admit implements layer4.Origin.
func (c *connection) Admit(next layer4.Handler) bool { return admitTo(c, next) }

// Unrouted implements layer4.Origin.
func (c *connection) Unrouted() { c.CloseWith(layer4.CauseNoRoute, nil) }

func (c *connection) closed(cause eventloop.Cause, err error) { forget(c, cause, err) }
