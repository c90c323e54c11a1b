package layer4

import (
	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/layer4/trace"
)

// Fork returns a connection of the same client on another stream, such as one in memory, to give to a
// [Router] of your own. It starts with a copy of the client's values. No limit or log counts it.
func (c *Conn) Fork(stream *eventloop.Stream) *Conn {
	from, t := c.shared(), c.Trace()
	f := &fork{Origin: from.origin, imagined: t != nil && t.Imagined}
	f.conn = Host{}.MakeConn(stream, c.id, f)
	f.conn.serverName = from.serverName
	for v := from.values; v != nil; v = v.next {
		f.conn.SetValue(v.key, v.value)
	}
	f.conn.SetValue(trace.Key{}, nil)
	f.conn.SetAddrs(c.RemoteAddr(), c.LocalAddr()) // it may outlive c's socket
	return &f.conn
}

type fork struct {
	Origin
	conn     Conn
	imagined bool // so none of its handlers runs
}

func (f *fork) Admit(Handler) bool { return !f.conn.Closed() && !f.imagined }
func (*fork) AddrsChanged()        {}
func (f *fork) Unrouted()          { f.conn.CloseWith(CauseNoRoute, nil) }
