package upstream

import (
	"sync"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/caddy-ioloop/ioloop/layer4"
)

const (
	maxLogBurst    = 50
	logBurstWindow = 5 * time.Second
)

// A limitedLog is for messages that name an upstream. Since they all differ, the logger's own limit lets thousands through.
type limitedLog struct {
	summary string      // for those that were left out
	fields  []zap.Field // of every entry

	lock  sync.Mutex
	count int // in this window
}

var (
	shortageLog = limitedLog{summary: "more upstreams could not be checked than are logged"}
)

func (l *limitedLog) log(level zapcore.Level, message string, fields ...zap.Field) {
	if level == zap.DebugLevel || l.admit() {
		layer4.Log().Log(level, message, append(fields, l.fields...)...)
	}
}

func (l *limitedLog) admit() bool {
	l.lock.Lock()
	defer l.lock.Unlock()
	if l.count++; l.count == 1 {
		time.AfterFunc(logBurstWindow, l.endWindow)
	}
	return l.count <= maxLogBurst
}

func (l *limitedLog) endWindow() {
	l.lock.Lock()
	leftOut := l.count - maxLogBurst
	l.count = 0
	l.lock.Unlock()
	if leftOut > 0 {
		layer4.Log().Warn(l.summary, append([]zap.Field{zap.Int("left_out", leftOut)}, l.fields...)...)
	}
}
