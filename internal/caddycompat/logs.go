package caddycompat

import (
	"fmt"
	"io"
	"os"
	"reflect"
	"sync"
	_ "unsafe" // for go:linkname

	"github.com/caddyserver/caddy/v2"
)

//go:linkname writers github.com/caddyserver/caddy/v2.writers
var writers *caddy.UsagePool

// A RollingLog is Caddy's writer for a log file that it rolls. Two processes cannot share such a file:
// each would roll it, and the writer does not append to a file that it has begun, but writes at its own offset.
type RollingLog struct {
	io.WriteCloser
	mu   *sync.Mutex
	file **os.File
	path *string
}

// RollingLogs returns those that are open, by Caddy's key for a writer.
func RollingLogs() (logs map[string]RollingLog, err error) {
	if writers == nil {
		return nil, hidden("its log writers")
	}
	logs = map[string]RollingLog{}
	writers.Range(func(key, value any) bool {
		inner := field(value, "WriteCloser")
		if !inner.IsValid() {
			err = hidden("its log writers")
			return false
		}
		writer, rolls := reflect.TypeAssert[interface {
			io.WriteCloser
			Rotate() error
		}](inner)
		if !rolls {
			return true
		}
		log := RollingLog{writer, pointerTo[sync.Mutex](writer, "mu"), pointerTo[*os.File](writer, "file"), pointerTo[string](writer, "Filename")}
		if log.mu == nil || log.file == nil || log.path == nil {
			err = hidden("the file of a rolling log")
			return false
		}
		logs[fmt.Sprint(key)] = log
		return true
	})
	return logs, err
}

// Reopen has the next entry appended to the file that now has the log's path.
func (l RollingLog) Reopen() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if *l.file != nil {
		_ = (*l.file).Close()
		*l.file = nil
	}
}

// Redirect ends the rolling for good, and has each entry appended to another path. It returns the one before.
func (l RollingLog) Redirect(path string) (before string) {
	_ = l.Close() // after which the writer opens its path for each entry
	l.mu.Lock()
	defer l.mu.Unlock()
	before, *l.path = *l.path, path
	return before
}
