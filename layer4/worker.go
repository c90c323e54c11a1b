package layer4

import (
	"errors"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/eventloop"
)

// A worker is a loop and the connections on it. Workers run until the process
// exits: one that a lower `loops` leaves out serves what it has, and then sleeps.
type worker struct {
	loop     *eventloop.Loop
	surveyed atomic.Pointer[census]

	// Only the loop touches these.
	conns     []*Conn
	originals map[*Conn]net.Conn // of the listener wrapper's connections that may go back
	unlogged  *accessBatch
	logTimer  *eventloop.Timer
}

var (
	workers      atomic.Pointer[[]*worker]
	loopsInUse   atomic.Pointer[[]*eventloop.Loop]
	lastConnID   atomic.Uint64
	processStart = time.Now()
)

func init() {
	workers.Store(new([]*worker))
	loopsInUse.Store(new([]*eventloop.Loop))
}

// Loops returns the loops that new connections go to. There are none until a config is active. Do not change the slice.
func Loops() []*eventloop.Loop { return *loopsInUse.Load() }

func allWorkers() []*worker { return *workers.Load() }

func workerOf(loop *eventloop.Loop) *worker {
	all := allWorkers()
	return all[slices.IndexFunc(all, func(w *worker) bool { return w.loop == loop })]
}

// startWorkers sees that there are at least n.
func startWorkers(n int) error {
	for len(allWorkers()) < n {
		loop, err := eventloop.New(eventloop.Options{Report: logLoopTrouble})
		if err != nil {
			return err
		}
		go loop.Run()
		w := &worker{loop: loop, originals: map[*Conn]net.Conn{}}
		w.surveyed.Store(new(census))
		grown := append(slices.Clone(allWorkers()), w)
		workers.Store(&grown)
	}
	return nil
}

func useWorkers(n int) {
	loops := make([]*eventloop.Loop, n)
	for i := range loops {
		loops[i] = allWorkers()[i].loop
	}
	loopsInUse.Store(&loops)
}

// do runs f on the worker's loop and waits for it. It must not be called from a loop.
func (w *worker) do(f func()) {
	done := make(chan struct{})
	w.loop.Post(func() {
		defer close(done)
		f()
	})
	<-done
}

// eachConn calls f, on the loop, with the connections that are there now and still
// are at their turn. It takes a few at a time, so that traffic goes on in between.
func (w *worker) eachConn(f func(*Conn)) {
	const share = 256
	var conns []*Conn
	w.do(func() { conns = slices.Clone(w.conns) })
	for some := range slices.Chunk(conns, share) {
		w.do(func() {
			for _, c := range some {
				if int(c.slot) < len(w.conns) && w.conns[c.slot] == c {
					f(c)
				}
			}
		})
	}
}

// openStreams counts upstream streams too: one may still be delivering what a departed client sent.
func openStreams() (n int) {
	for _, w := range allWorkers() {
		w.do(func() { n += len(w.conns) + w.loop.ClosingStreams() })
	}
	return n
}

func (w *worker) admit(c *Conn) {
	c.id, c.began = lastConnID.Add(1), time.Since(processStart)
	c.worker, c.slot = w, int32(len(w.conns))
	w.conns = append(w.conns, c)
	c.OnClose(c.closed)
}

func (c *Conn) closed(cause eventloop.Cause, err error) {
	w := c.worker
	end := len(w.conns) - 1
	moved := w.conns[end]
	w.conns[c.slot], moved.slot = moved, c.slot
	w.conns[end] = nil
	w.conns = w.conns[:end]

	c.uncount()
	c.server.state.closedOn(w.loop).count(c, cause)
	if c.server.shared {
		c.dropOriginal()
	}
	if c.server.Log && cause != eventloop.CauseHandedBack {
		w.logAccess(c, cause, err)
	} else if entry := Log().Check(zap.DebugLevel, "connection closed"); entry != nil {
		entry.Write(c.LogField(), zap.Stringer("cause", cause), zap.Error(err))
	}
}

func logLoopTrouble(err error) {
	if panicked, ok := errors.AsType[*eventloop.PanicError](err); ok {
		Log().Error("a handler panicked, which cost its connection", zap.Error(err), zap.ByteString("stack", panicked.Stack))
	} else if slow, ok := errors.AsType[*eventloop.SlowCallbackError](err); ok {
		Log().Warn("slow callback", zap.String("origin", slow.Origin), zap.Duration("duration", slow.Duration))
	} else {
		Log().Error("trouble on a loop", zap.Error(err))
	}
}

// PerLoop holds one T for each loop, for state that a handler's connections share without locks. Its zero value is ready.
type PerLoop[T any] struct{ values sync.Map }

// Get returns the loop's T, made by create the first time. Call it on that loop.
func (p *PerLoop[T]) Get(loop *eventloop.Loop, create func(*eventloop.Loop) T) T {
	value, ok := p.values.Load(loop)
	if !ok {
		value = create(loop)
		p.values.Store(loop, value)
	}
	return value.(T)
}

// Each has every loop that has a T call f with it, and does not wait. Any goroutine may call it.
func (p *PerLoop[T]) Each(f func(T)) {
	for loop, value := range p.values.Range {
		loop.(*eventloop.Loop).Post(func() { f(value.(T)) })
	}
}
