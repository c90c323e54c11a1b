package process

import (
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/eventloop"
)

// A worker is a loop and the connections on it. Workers run until the process
// exits: one that a lower `loops` leaves out serves what it has, and then sleeps.
type worker struct {
	loop     *eventloop.Loop
	snapshot atomic.Pointer[snapshot] // the latest

	// Only the loop touches these.
	conns    []*connection
	unlogged *accessBatch
	logTimer *eventloop.Timer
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
		w := &worker{loop: loop}
		w.snapshot.Store(new(snapshot))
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
func (w *worker) eachConn(f func(*connection)) {
	const batch = 256
	var conns []*connection
	w.do(func() { conns = slices.Clone(w.conns) })
	for some := range slices.Chunk(conns, batch) {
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

func (w *worker) add(c *connection) {
	c.slot = int32(len(w.conns))
	w.conns = append(w.conns, c)
}

func (w *worker) remove(c *connection) {
	end := len(w.conns) - 1
	moved := w.conns[end]
	w.conns[c.slot], moved.slot = moved, c.slot
	w.conns[end] = nil
	w.conns = w.conns[:end]
}

func logLoopTrouble(err error) {
	if panicked, ok := errors.AsType[*eventloop.PanicError](err); ok {
		logger.Error("a handler panicked, which cost its connection", zap.Error(err), zap.ByteString("stack", panicked.Stack))
	} else if slow, ok := errors.AsType[*eventloop.SlowCallbackError](err); ok {
		logger.Warn("slow callback", zap.String("origin", slow.Origin), zap.Duration("duration", slow.Duration))
	} else {
		logger.Error("trouble on a loop", zap.Error(err))
	}
}
