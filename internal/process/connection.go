package process

import (
	"errors"
	"net/netip"
	"time"

	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/limits"
	"github.com/caddy-ioloop/ioloop/layer4"
)

var (
	errServerFull = errors.New("the server has reached max_connections")
	errClientFull = errors.New("the client has reached max_connections_per_ip")
)

// A connection is a client's stream as its server holds it. Its life is this file,
// in order: it is accepted, admitted, routed, run by handlers and closed.
type connection struct {
	layer4.Conn
	server *Settings
	worker *worker
	began  time.Duration // since the process started
	slot   int32         // in worker.conns

	admission admission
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
	if c.admit(wanted) {
		s.Router.Handle(&c.Conn)
	}
}

func (c *connection) accept(server *Settings, stream *eventloop.Stream, origin layer4.Origin) {
	c.Conn = layer4.MakeConn(stream, lastConnID.Add(1), origin)
	c.server, c.worker, c.began = server, workerOf(stream.Loop()), time.Since(processStart)
	c.worker.add(c)
	c.ExpectDial(true) // until it is routed
	if server.IdleTimeout > 0 {
		c.SetIdleTimeout(server.IdleTimeout)
	}
}

// Socket implements layer4.Origin.
func (c *connection) Socket() layer4.Socket { return c.Stream }

// Server implements layer4.Origin.
func (c *connection) Server() string { return c.server.Name }

// An admission says which limits a connection has passed.
type admission uint8

const (
	uncounted admission = iota
	countedForServer
	countedForClient
)

// admit applies the limits that the connection has yet to pass, and resets it if it is over one.
func (c *connection) admit(wanted admission) bool {
	state := c.server.state
	if c.admission == uncounted {
		if !state.open.Acquire(state.maxConnections.Load()) {
			return c.refuse(errServerFull)
		}
		c.admission = countedForServer
	}
	if c.admission < wanted {
		if limit := state.maxPerClient.Load(); limit > 0 && !c.countClient(limit) {
			return c.refuse(errClientFull)
		}
		c.admission = countedForClient
	}
	return true
}

func (c *connection) refuse(why error) (admitted bool) {
	c.Abort(eventloop.CauseOverLimit, why)
	if entry := logger.Check(zap.WarnLevel, why.Error()); entry != nil {
		entry.Write(c.LogField())
	}
	return false
}

// countedAs is the key of the value that holds the address under which a client is counted.
type countedAs struct{}

// countClient reports false if the client has limit connections already. A Unix socket's clients are not counted.
func (c *connection) countClient(limit int64) bool {
	key := limits.Key(c.RemoteAddr().Addr())
	if !key.IsValid() || c.Value(countedAs{}) != nil {
		return true
	}
	if !c.server.state.clients.Acquire(key, limit) {
		return false
	}
	c.SetValue(countedAs{}, key)
	return true
}

func (c *connection) uncountClient() {
	if key, ok := c.Value(countedAs{}).(netip.Addr); ok {
		c.server.state.clients.Release(key)
		c.SetValue(countedAs{}, nil)
	}
}

// AddrsChanged implements layer4.Origin. It moves the connection to the count of its new address.
func (c *connection) AddrsChanged() {
	if c.admission != uncounted {
		c.uncountClient()
		c.admission = countedForServer
		c.admit(countedForClient)
	}
}

// Admit implements layer4.Origin. A handler that is not a Prelude runs only once all limits are passed.
func (c *connection) Admit(next layer4.Handler) bool {
	if c.admission != countedForClient {
		if _, prelude := next.(layer4.Prelude); !prelude {
			c.admit(countedForClient)
		}
	}
	return !c.Closed()
}

// Unrouted implements layer4.Origin.
func (c *connection) Unrouted() { c.CloseWith(layer4.CauseNoRoute, nil) }

func (c *connection) closed(cause eventloop.Cause, err error) {
	c.worker.remove(c, cause)
	if c.admission != uncounted {
		c.server.state.open.Release()
		c.uncountClient()
	}
	if c.server.Log && cause != eventloop.CauseHandedBack {
		c.worker.logAccess(c, cause, err)
	} else if entry := logger.Check(zap.DebugLevel, "connection closed"); entry != nil {
		entry.Write(c.LogField(), zap.Stringer("cause", cause), zap.Error(err))
	}
}
