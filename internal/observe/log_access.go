package observe

import (
	"bytes"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/layer4"
)

const (
	// AccessLogger is the name of the access log's logger.
	AccessLogger = "ioloop.log.access"

	// Entries leave a loop in batches, because waking the writer costs more than writing one.
	accessBatchSize  = 256
	accessBatchDelay = 50 * time.Millisecond
	maxAccessBacklog = 16 << 10 // entries
)

// An AccessLog gathers the entries of one loop, and only that loop may use it.
type AccessLog struct {
	logs  *Logs
	loop  *eventloop.Loop
	batch *accessBatch
	timer *eventloop.Timer
}

type accessBatch struct {
	logs    *Logs
	entries []accessEntry
}

// NewAccessLog returns the AccessLog for a loop.
func (l *Logs) NewAccessLog(loop *eventloop.Loop) *AccessLog { return &AccessLog{logs: l, loop: loop} }

// Add logs a client that has gone.
func (a *AccessLog) Add(c *layer4.Client, info ConnInfo, ending Ending, fields []LogField) {
	if a.batch == nil {
		a.batch = a.logs.accessBatches.Get().(*accessBatch)
		a.timer = eventloop.CallLater(a.loop, accessBatchDelay, a.Send)
	}
	a.batch.entries = append(a.batch.entries, newAccessEntry(c, info, ending, fields))
	if len(a.batch.entries) == accessBatchSize {
		a.Send()
	}
}

// Send queues the entries that have been gathered.
func (a *AccessLog) Send() {
	batch, l := a.batch, a.logs
	if batch == nil {
		return
	}
	a.batch = nil
	a.timer.Cancel()
	size := int64(len(batch.entries))
	backlog := l.accessBacklog.Add(size)
	if backlog > maxAccessBacklog || !l.access.offer(batch.write) {
		l.dropped.Add(uint64(size))
		batch.release()
		l.logger.Warn("the access log cannot keep up, so entries are dropped; check where it is written to")
	}
}

func (b *accessBatch) write() {
	head := zapcore.Entry{LoggerName: AccessLogger, Level: zap.InfoLevel, Message: "handled connection"}
	fields := make([]zap.Field, 1)
	for i := range b.entries {
		head.Time, fields[0] = b.entries[i].closedAt, zap.Inline(&b.entries[i])
		if checked := b.logs.current().Check(head, nil); checked != nil {
			checked.ErrorOutput = failedAccessWrites{b.logs}
			checked.Write(fields...)
		}
	}
	b.release()
}

// failedAccessWrites is where zap says, in one Write, that it could not write an entry: the disk is full, say.
type failedAccessWrites struct{ logs *Logs }

func (failedAccessWrites) Sync() error { return nil }

func (f failedAccessWrites) Write(report []byte) (int, error) {
	f.logs.dropped.Add(1)
	f.logs.logger.Warn("the access log cannot be written, so entries are dropped", zap.String("error", string(bytes.TrimSpace(report))))
	return len(report), nil
}

func (b *accessBatch) release() {
	b.logs.accessBacklog.Add(-int64(len(b.entries)))
	clear(b.entries)
	b.entries = b.entries[:0]
	b.logs.accessBatches.Put(b)
}
