// Package observe is what an operator sees of a process: its logs, statistics and metrics.
package observe

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddyserver/caddy/v2"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/caddy-ioloop/ioloop/internal/loglimit"
	"github.com/caddy-ioloop/ioloop/internal/root"
)

const (
	logQueueSize = 8192
	flushLimit   = time.Second
)

// Logs take a process's entries off its loops, and write them to the current config's logs.
type Logs struct {
	logger  *zap.Logger
	target  atomic.Pointer[zap.Logger] // nil for Caddy's default one
	dropped atomic.Uint64
	held    sync.RWMutex // by Hold

	// The access log has a queue of its own, so that it holds up no warning while it is stalled.
	entries, access logQueue
	accessBacklog   atomic.Int64 // entries
	accessBatches   sync.Pool
}

// LogsOf returns a root's Logs.
func LogsOf(r *root.Root) *Logs { return root.Get(r, newLogs) }

func newLogs(*root.Root) *Logs {
	l := new(Logs)
	l.logger = zap.New(loglimit.Wrap(queueCore{logs: l})).Named("ioloop")
	l.entries, l.access = l.newQueue(), l.newQueue()
	l.accessBatches.New = func() any { return &accessBatch{logs: l} }
	return l
}

// Logger returns the logger that loops may use.
func (l *Logs) Logger() *zap.Logger { return l.logger }

// SetTarget has entries go to a config's logger or, with nil, to Caddy's default one.
func (l *Logs) SetTarget(target *zap.Logger) { l.target.Store(target) }

// Dropped counts the entries that were lost.
func (l *Logs) Dropped() uint64 { return l.dropped.Load() }

// Hold keeps entries in their queues until release is called, which it may be more than once.
func (l *Logs) Hold() (release func()) {
	l.held.Lock()
	return sync.OnceFunc(l.held.Unlock)
}

func (l *Logs) current() zapcore.Core {
	if target := l.target.Load(); target != nil {
		return target.Core()
	}
	return caddy.Log().Core()
}

// Flush waits for what is queued, but not for a stalled log.
func (l *Logs) Flush() {
	l.access.flush()
	l.entries.flush()
}

// A logQueue has a goroutine that does its writing.
type logQueue chan func()

func (l *Logs) newQueue() logQueue {
	q := make(logQueue, logQueueSize)
	go func() {
		for write := range q {
			l.held.RLock()
			write()
			l.held.RUnlock()
		}
	}()
	return q
}

// offer reports false if the queue is full, as it is while the log is stalled.
func (q logQueue) offer(write func()) bool {
	select {
	case q <- write:
		return true
	default:
		return false
	}
}

func (q logQueue) flush() {
	done, limit := make(chan struct{}), time.After(flushLimit)
	select {
	case q <- func() { close(done) }:
	case <-limit:
		return
	}
	select {
	case <-done:
	case <-limit:
	}
}

// queueCore is the queue as zap wants it.
type queueCore struct {
	logs   *Logs
	fields []zap.Field
}

func (c queueCore) Enabled(level zapcore.Level) bool { return c.logs.current().Enabled(level) }
func (queueCore) Sync() error                        { return nil }

func (c queueCore) With(fields []zap.Field) zapcore.Core {
	return queueCore{c.logs, slices.Concat(c.fields, fields)}
}

func (c queueCore) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	return checked.AddCore(entry, c)
}

func (c queueCore) Write(entry zapcore.Entry, fields []zap.Field) error {
	fields = slices.Concat(c.fields, fields)
	if !c.logs.entries.offer(func() { c.logs.current().Check(entry, nil).Write(fields...) }) {
		c.logs.dropped.Add(1)
	}
	return nil
}
