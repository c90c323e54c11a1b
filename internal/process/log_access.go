package process

import (
	"bytes"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/caddy-ioloop/ioloop/eventloop"
)

const (
	// AccessLogger is the name of the access log's logger.
	AccessLogger = "ioloop.log.access"

	// Entries leave a loop in batches, because waking the writer costs more than writing one.
	accessBatchSize  = 256
	accessBatchDelay = 50 * time.Millisecond
	maxAccessBacklog = 16 << 10 // entries
)

var (
	// accessLogs is a queue of its own, so that a stalled access log holds up no warning.
	accessLogs    logQueue
	accessBacklog atomic.Int64
	accessBatches = sync.Pool{New: func() any { return new(accessBatch) }}
)

type accessBatch struct{ entries []accessEntry }

func (w *worker) logAccess(c client, cause eventloop.Cause, err error) {
	if w.unlogged == nil {
		w.unlogged = accessBatches.Get().(*accessBatch)
		w.logTimer = eventloop.CallLater(w.loop, accessBatchDelay, w.sendAccessBatch)
	}
	w.unlogged.entries = append(w.unlogged.entries, newAccessEntry(c, cause, err))
	if len(w.unlogged.entries) == accessBatchSize {
		w.sendAccessBatch()
	}
}

func (w *worker) sendAccessBatch() {
	batch := w.unlogged
	if batch == nil {
		return
	}
	w.unlogged = nil
	w.logTimer.Cancel()
	size := int64(len(batch.entries))
	if accessBacklog.Add(size) > maxAccessBacklog || !accessLogs.offer(batch.write) {
		droppedLogs.Add(uint64(size))
		batch.release()
		logger.Warn("the access log cannot keep up, so entries are dropped; check where it is written to")
	}
}

func (b *accessBatch) write() {
	head := zapcore.Entry{LoggerName: AccessLogger, Level: zap.InfoLevel, Message: "handled connection"}
	fields := make([]zap.Field, 1)
	for i := range b.entries {
		head.Time, fields[0] = b.entries[i].closedAt, zap.Inline(&b.entries[i])
		if checked := currentLog().Check(head, nil); checked != nil {
			checked.ErrorOutput = failedAccessWrites{}
			checked.Write(fields...)
		}
	}
	b.release()
}

// failedAccessWrites is where zap says, in one Write, that it could not write an entry: the disk is full, say.
type failedAccessWrites struct{}

func (failedAccessWrites) Sync() error { return nil }

func (failedAccessWrites) Write(report []byte) (int, error) {
	droppedLogs.Add(1)
	logger.Warn("the access log cannot be written, so entries are dropped", zap.String("error", string(bytes.TrimSpace(report))))
	return len(report), nil
}

func (b *accessBatch) release() {
	accessBacklog.Add(-int64(len(b.entries)))
	clear(b.entries)
	b.entries = b.entries[:0]
	accessBatches.Put(b)
}
