package process

import (
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/eventloop"
)

// closingCheck is how often a loop that has no clients left looks whether its upstream streams have closed.
const closingCheck = 10 * time.Millisecond

// Drain waits for the open connections, and resets those that outlast the grace period.
// But the sites, which may stop later, decide how long their own connections last. If some of those
// are on the loops, Drain only starts the grace period, and leaves the rest to the exit hook.
func Drain() {
	if filteredConns.Load() == 0 {
		process.drain()
		return
	}
	process.Lock()
	defer process.Unlock()
	process.startGracePeriod()
}

// startGracePeriod returns the number of open connections. The caller holds the lock.
func (p *lifecycle) startGracePeriod() int64 {
	if p.exitAt.IsZero() {
		p.exitAt = time.Now().Add(p.gracePeriod)
	}
	// After this, every client that was accepted has been dealt to a loop.
	var open atomic.Int64
	eachWorker(func(w *worker) {
		w.do(func() {
			w.loop.ResetIfKilled()
			open.Add(int64(w.open))
		})
		w.loop.Host().ResetStuckIfKilled()
	})
	return open.Load()
}

func (p *lifecycle) drain() {
	p.Lock()
	defer p.Unlock()
	if open := p.startGracePeriod(); open > 0 {
		logger.Info("waiting for open connections to close", zap.Int64("connections", open), zap.Duration("grace_period", p.gracePeriod))
	}
	eachWorker(func(w *worker) { w.drain(p.exitAt) })
	flushLogs()
	logTarget.Store(nil) // the config's log writers are closed next
}

// eachWorker calls f for all workers at once, so that none waits for another.
func eachWorker(f func(*worker)) {
	var calls sync.WaitGroup
	for _, w := range allWorkers() {
		calls.Go(func() { f(w) })
	}
	calls.Wait()
}

// drain sleeps until the loop is empty. A loop that is stuck gets the grace period to recover, and no more.
func (w *worker) drain(deadline time.Time) {
	drained := make(chan struct{})
	w.loop.Post(func() {
		w.drained = drained
		w.checkDrained()
	})
	select {
	case <-drained:
	case <-time.After(time.Until(deadline)):
		w.loop.Post(w.resetUntilDrained)
		w.await(drained)
	}
}

// checkDrained counts upstream streams too: one may still be delivering what a departed client sent.
func (w *worker) checkDrained() {
	switch {
	case w.drained == nil || w.open > 0:
	case w.loop.Host().ClosingStreams() > 0:
		w.drainTimer.Cancel()
		w.drainTimer = eventloop.CallLater(w.loop, closingCheck, w.checkDrained)
	default:
		close(w.drained)
		w.drained = nil
	}
}

// resetUntilDrained repeats, because a client that was on its way to the loop may come after it.
func (w *worker) resetUntilDrained() {
	if w.drained != nil {
		w.loop.ResetStreams(eventloop.CauseShutdown)
		eventloop.CallLater(w.loop, closingCheck, w.resetUntilDrained)
	}
}
