package eventloop

import (
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

// A PanicError is a panic that the loop caught.
type PanicError struct {
	Value any
	Stack []byte
}

func (e *PanicError) Error() string { return fmt.Sprintf("panic: %v", e.Value) }

// A SlowCallbackError reports a callback that held the loop for over 100 ms.
type SlowCallbackError struct {
	// Origin is the function, with its file and line.
	Origin   string
	Duration time.Duration
}

func (e *SlowCallbackError) Error() string {
	return fmt.Sprintf("%s held the loop for %v", e.Origin, e.Duration.Round(time.Millisecond))
}

// describe names a function or a Receiver.
func describe(origin any) string {
	value := reflect.ValueOf(origin)
	if value.Kind() != reflect.Func || value.IsNil() {
		return fmt.Sprintf("%T", origin)
	}
	function := runtime.FuncForPC(value.Pointer())
	file, line := function.FileLine(function.Entry())
	return fmt.Sprintf("%s (%s:%d)", function.Name(), file, line)
}

// defaultLog writes reports off the loop, and drops them while the log is stalled.
type defaultLog struct {
	sync.WaitGroup
	writing atomic.Int32
}

func (d *defaultLog) report(err error) {
	const maxWriting = 64
	if d.writing.Load() >= maxWriting {
		return
	}
	d.writing.Add(1)
	d.Go(func() {
		defer d.writing.Add(-1)
		details := []any{"error", err}
		if panicked, ok := errors.AsType[*PanicError](err); ok {
			details = append(details, "stack", string(panicked.Stack))
		}
		slog.Error("event loop", details...)
	})
}
