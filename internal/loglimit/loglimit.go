// Package loglimit keeps a flood of events from flooding the log. It takes no lock, so loops may use it.
package loglimit

import (
	"hash/maphash"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// An allowance is how many entries are written in a window, which the first of them opens.
type allowance struct {
	entries int64
	window  time.Duration
}

var (
	forMessage = allowance{10, 10 * time.Second}
	forTopic   = allowance{50, 5 * time.Second}
)

// Wrap returns a core that writes a message only so often, and then says how many it has left out.
func Wrap(core zapcore.Core) zapcore.Core {
	return &limitedCore{Core: core, table: &table{seed: maphash.MakeSeed()}}
}

// Topic is a field for Logger.With. That logger's messages then share one allowance, which suits those
// that all differ because each names an upstream. The summary is logged in place of those left out.
func Topic(summary string) zap.Field {
	return zap.Field{Type: zapcore.SkipType, Interface: &topic{summary: summary}}
}

type topic struct {
	summary string
	count   atomic.Int64
}

// A table counts messages in fixed memory. Two that share a place share an allowance.
type table struct {
	seed   maphash.Seed
	counts [16 << 10]atomic.Int64
}

type limitedCore struct {
	zapcore.Core
	table *table
	topic *topic
}

func (c *limitedCore) With(fields []zap.Field) zapcore.Core {
	derived := &limitedCore{c.Core.With(fields), c.table, c.topic}
	for _, field := range fields {
		if t, ok := field.Interface.(*topic); ok {
			derived.topic = t
		}
	}
	return derived
}

func (c *limitedCore) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	if !c.Enabled(entry.Level) {
		return checked
	}
	count, allowed := &c.table.counts[maphash.String(c.table.seed, entry.Message)%uint64(len(c.table.counts))], forMessage
	summary, repeated := "a message came more often than is logged", entry.Message
	if c.topic != nil && entry.Level > zap.DebugLevel {
		count, allowed = &c.topic.count, forTopic
		summary, repeated = c.topic.summary, ""
	}
	n := count.Add(1)
	if n == 1 {
		c.openWindow(count, allowed, zapcore.Entry{LoggerName: entry.LoggerName, Level: entry.Level, Message: summary}, repeated)
	}
	if n > allowed.entries {
		return checked
	}
	return c.Core.Check(entry, checked)
}

func (c *limitedCore) openWindow(count *atomic.Int64, allowed allowance, summary zapcore.Entry, repeated string) {
	time.AfterFunc(allowed.window, func() {
		leftOut := count.Swap(0) - allowed.entries
		if leftOut <= 0 {
			return
		}
		fields := []zap.Field{zap.Int64("left_out", leftOut)}
		if repeated != "" {
			fields = append(fields, zap.String("repeated", repeated))
		} else {
			summary.Level = zap.WarnLevel
		}
		summary.Time = time.Now()
		c.Core.Check(summary, nil).Write(fields...)
	})
}
