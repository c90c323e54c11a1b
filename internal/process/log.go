package process

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddyserver/caddy/v2"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/caddy-ioloop/ioloop/internal/loglimit"
)

const (
	logQueueSize = 8192
	flushLimit   = time.Second
)

var (
	logs        logQueue
	logTarget   atomic.Pointer[zap.Logger] // nil for Caddy's default one
	droppedLogs atomic.Uint64
	logger      = zap.New(loglimit.Wrap(queueCore{})).Named("ioloop")
)

func currentLog() zapcore.Core {
	if target := logTarget.Load(); target != nil {
		return target.Core()
	}
	return caddy.Log().Core()
}

// flushLogs is for the exit.
func flushLogs() {
	for _, w := range allWorkers() {
		w.do(w.sendAccessBatch)
	}
	accessLogs.flush()
	logs.flush()
}

// A logQueue takes writing off the loops.
type logQueue struct {
	start   sync.Once
	entries chan func()
}

// offer reports false if the queue is full, as it is while the log is stalled.
func (q *logQueue) offer(write func()) bool {
	select {
	case q.queue() <- write:
		return true
	default:
		return false
	}
}

func (q *logQueue) queue() chan<- func() {
	q.start.Do(func() {
		q.entries = make(chan func(), logQueueSize)
		go func() {
			for write := range q.entries {
				write()
			}
		}()
	})
	return q.entries
}

// flush waits for what is queued, but not for a stalled log.
func (q *logQueue) flush() {
	done, limit := make(chan struct{}), time.After(flushLimit)
	select {
	case q.queue() <- func() { close(done) }:
	case <-limit:
		return
	}
	select {
	case <-done:
	case <-limit:
	}
}

// queueCore is the queue as zap wants it.
type queueCore struct{ fields []zap.Field }

func (queueCore) Enabled(level zapcore.Level) bool { return currentLog().Enabled(level) }
func (queueCore) Sync() error                      { return nil }

func (c queueCore) With(fields []zap.Field) zapcore.Core {
	return queueCore{slices.Concat(c.fields, fields)}
}

func (c queueCore) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	return checked.AddCore(entry, c)
}

func (c queueCore) Write(entry zapcore.Entry, fields []zap.Field) error {
	fields = slices.Concat(c.fields, fields)
	if !logs.offer(func() { currentLog().Check(entry, nil).Write(fields...) }) {
		droppedLogs.Add(1)
	}
	return nil
}
