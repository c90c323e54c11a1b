package layer4

import "github.com/caddy-ioloop/ioloop/eventloop"

// Fork returns a connection of the same client on another stream, such as one in memory, to give to a
// [Router] of your own. It starts with a copy of the client's values. No limit or log counts it.
func (c *Conn) Fork(stream *eventloop.Stream) *Conn {
	f := &fork{Origin: c.origin}
	f.conn = MakeConn(stream, c.id, f)
	f.conn.serverName = c.serverName
	for v := c.values; v != nil; v = v.next {
		f.conn.SetValue(v.key, v.value)
	}
	f.conn.SetValue(traceKey{}, nil)
	f.conn.SetAddrs(c.RemoteAddr(), c.LocalAddr()) // it may outlive c's socket
	return &f.conn
}

type fork struct {
	Origin
	conn Conn
}

func (f *fork) Admit(Handler) bool { return !f.conn.Closed() }
func (*fork) AddrsChanged()        {}
func (f *fork) Unrouted()          { f.conn.CloseWith(CauseNoRoute, nil) }
