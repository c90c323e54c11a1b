package preconnect

import (
	"net/netip"
	"slices"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
)

// closePatience is how long a descriptor is kept for an upstream that does not acknowledge our close.
const closePatience = 5 * time.Second

// A connection is being dialled, or is ready. Its Future owns the dial, the stream and the timer, and is done once it has left the stock.
type connection struct {
	*eventloop.Future[struct{}]
	stock  *Stock
	epoch  uint64
	stream *eventloop.Stream // nil until it is ready
	remote netip.Addr
}

func (c *connection) dialled(stream *eventloop.Stream, err error) {
	s := c.stock
	if c.Done() {
		return
	}
	if err != nil {
		s.close(c)
		s.dialFailed(err)
		return
	}
	c.stream, c.remote = stream, stream.RemoteAddr().Addr()
	s.dialling = slices.DeleteFunc(s.dialling, func(other *connection) bool { return other == c })
	s.ready = append(s.ready, c)
	s.unclaimed.Add(1)
	stream.OnClose(func(_ eventloop.Cause, err error) { c.ended(err) })
	stream.SetReceiver(c)
	eventloop.CallLater(c.Future, s.options.MaxIdle, c.renew)
	if s.retryPause > 0 {
		s.fill()
	}
	if len(s.dialling) == 0 {
		s.retryPause = 0
	}
}

// isCurrent may be called from the client's loop, once the connection has left the stock.
func (c *connection) isCurrent() bool {
	return c.epoch == c.stock.epoch.Load() && (!c.remote.IsValid() || c.stock.upstream.HasAddress(c.remote))
}

func (c *connection) renew() {
	c.stock.close(c)
	eventloop.CallSoon(c.Loop(), c.stock.fill) // once the FIN has been sent
}

// OnData implements eventloop.Receiver. It never sees TLS's own messages, such as session tickets.
func (c *connection) OnData(_ *eventloop.Stream, in []byte) int {
	c.stock.sentData()
	return len(in)
}

// OnEOF implements eventloop.Receiver.
func (c *connection) OnEOF(*eventloop.Stream, []byte) { c.ended(nil) }

// ended holds no close against an upstream that has been drained or has gone down meanwhile.
func (c *connection) ended(err error) {
	if c.Done() {
		return
	}
	c.stock.close(c)
	if c.isCurrent() && c.stock.isWanted() {
		c.stock.closedUnused(err)
	}
}

func closeUnused(s *eventloop.Stream) {
	s.SetIdleTimeout(closePatience)
	s.Close()
}
