package tee

import (
	"cmp"
	"container/list"
	"errors"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/layer4"
)

const (
	maxBehind = 1 << 20
	// catchUpRead is the size of the client's reads while a branch is behind.
	catchUpRead = 32 << 10
	// finishTimeout is how long a branch may be idle once the client has gone.
	finishTimeout = 30 * time.Second
)

// maxFinish is how long a branch may last once the client has gone. One that goes on replying is never idle.
var maxFinish = 5 * time.Minute

var (
	errBehind       = errors.New("the branch has fallen 1 MiB behind")
	errNoDescriptor = errors.New("there is no spare file descriptor for it; raise the limit, or see that its upstream reads and closes")
)

var (
	cuts = prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "caddy_ioloop_tee_cuts_total",
		Help: "Branches of tee that were cut, because they failed, fell behind or had no spare descriptor.",
	}, []string{"reason"})

	cutsForFailure, cutsForLag = cuts.WithLabelValues("failed"), cuts.WithLabelValues("behind")
	cutsForRoom                = cuts.WithLabelValues("descriptors")
)

func init() { layer4.RegisterMetrics(cuts) }

// Handle implements layer4.Handler.
func (h *Handler) Handle(c *layer4.Conn) {
	open := h.open.Get(c.Loop(), newOpenBranches)
	for _, routes := range h.branches {
		if open.makeRoom() {
			startBranch(c, routes, open)
		} else {
			report(c, cutsForRoom, errNoDescriptor)
		}
	}
	c.Next()
}

// A branch acts as a client of its handlers, over a connection in memory.
type branch struct {
	main         *layer4.Conn
	feed         *eventloop.Stream
	fork         *layer4.Conn
	removeFilter func()

	open  *openBranches
	place *list.Element // in one of its lists

	inputEnded, repliesEnded bool
	cut                      bool // by us, so that its end is no news
}

func startBranch(c *layer4.Conn, routes *layer4.Router, open *openBranches) {
	// The loop owns it, so that it can finish after the client has gone.
	client, server := eventloop.Pair(c.Loop())
	fork := c.Fork(server)
	b := &branch{main: c, feed: client, fork: fork, open: open}
	open.add(b)
	client.SetReceiver(b)
	b.removeFilter = c.FilterInput(eventloop.Filter{Allow: b.allow, Data: b.forward, End: b.endInput})
	c.OnClose(b.mainClosed)
	fork.OnClose(b.closed)
	eventloop.CallSoon(fork, func() { routes.Handle(fork) }) // so that a panic costs the branch alone
}

// allow never makes the client wait. Its reads are smaller than the branch's for a
// while, or else a branch that is as fast as the client could never catch up.
func (b *branch) allow() (int, time.Duration) {
	if b.feed.Buffered() > 0 {
		return catchUpRead, 0
	}
	return maxBehind, 0
}

func (b *branch) forward(p []byte) []byte {
	b.feed.Write(p)
	if b.feed.Buffered() > maxBehind && !b.cut {
		b.cut = true
		b.feed.Reset(eventloop.CauseOverLimit, errBehind)
		report(b.main, cutsForLag, errBehind)
	}
	return p
}

func (b *branch) endInput() []byte {
	b.feed.CloseWrite()
	b.inputEnded = true
	b.closeIfEnded()
	return nil
}

// OnData implements eventloop.Receiver. It discards the replies.
func (*branch) OnData(_ *eventloop.Stream, in []byte) int { return len(in) }

// OnEOF implements eventloop.Receiver.
func (b *branch) OnEOF(*eventloop.Stream, []byte) {
	b.repliesEnded = true
	b.closeIfEnded()
}

func (b *branch) closeIfEnded() {
	if b.inputEnded && b.repliesEnded {
		b.feed.Close()
	}
}

func (b *branch) mainClosed(cause eventloop.Cause, err error) {
	b.feed.SetIdleTimeout(finishTimeout)
	eventloop.CallLater(b.feed, maxFinish, func() { b.feed.Reset(eventloop.CauseIdleTimeout, nil) })
	b.open.finish(b)
	if b.inputEnded || cause == eventloop.CauseDone {
		b.endInput()
	} else {
		b.cut = true
		b.feed.Abort(cause, err)
	}
}

func (b *branch) closed(cause eventloop.Cause, err error) {
	b.removeFilter()
	b.open.remove(b)
	if own, _ := b.feed.Cause(); cause != eventloop.CauseDone && own != eventloop.CauseIdleTimeout && !b.cut {
		report(b.main, cutsForFailure, cmp.Or(err, errors.New(cause.String())))
	}
	b.feed.Reset(cause, err)
}

// evict frees the branch's descriptors now, even if its upstream has not taken all its bytes.
func (b *branch) evict() {
	b.cut = true
	b.open.remove(b)
	b.fork.Reset(eventloop.CauseOverLimit, errNoDescriptor)
	report(b.main, cutsForRoom, errNoDescriptor)
}

func report(c *layer4.Conn, count prometheus.Counter, why error) {
	count.Inc()
	layer4.Log().Warn("a branch of tee was cut", c.LogField(), zap.Error(why))
}
