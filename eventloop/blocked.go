package eventloop

import (
	"context"
	"fmt"
	"log/slog"
	"runtime/pprof"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

const (
	// blockedReportInterval spaces a loop's reports, each of which walks every goroutine's stack.
	blockedReportInterval = 5 * time.Second

	loopLabel      = "eventloop"
	callbackFrame  = "/eventloop.(*Loop).call"
	coroutineFrame = "/eventloop.(*routine[...]).main"
	awaitFrame     = "/eventloop.(*Future[...]).Await"
)

var lastLoopNumber atomic.Int64

// A blockReport is a loop's part in the watchdog's reports, under the watchdog's mutex.
type blockReport struct {
	number string          // the value of the loop's label
	labels context.Context // for the loop's goroutine, and its coroutines', which inherit them
	turn   int64           // when the last turn began that was reported
	next   time.Time
}

// watch is for a loop that begins to run on the calling goroutine.
func (w *loopWatchdog) watch(l *Loop) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	r := &l.runner.blocked
	if r.labels == nil {
		r.number = strconv.FormatInt(lastLoopNumber.Add(1), 10)
		r.labels = pprof.WithLabels(context.Background(), pprof.Labels(loopLabel, r.number))
	}
	pprof.SetGoroutineLabels(r.labels)
	w.running[l] = struct{}{}
}

func (w *loopWatchdog) unwatch(l *Loop) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	pprof.SetGoroutineLabels(context.Background())
	delete(w.running, l)
}

// checkBlocked is called with the mutex held.
func (w *loopWatchdog) checkBlocked(l *Loop) {
	r, turn := &l.runner.blocked, l.workingSince.Load()
	if l.Stuck() && turn != r.turn && time.Until(r.next) <= 0 {
		r.turn, r.next = turn, time.Now().Add(blockedReportInterval)
		go l.reportBlocked(turn)
	}
}

func (l *Loop) reportBlocked(turn int64) {
	switch stack := stackOfLoop(l.runner.blocked.number); {
	case stack == "", l.workingSince.Load() != turn: // it was only short of CPU, or has gone on
		watchdog.mutex.Lock()
		defer watchdog.mutex.Unlock()
		l.runner.blocked.turn = 0 // so it is looked at again, if this turn does block
	case l.options.Blocked != nil:
		l.options.Blocked(stack)
	default:
		slog.Warn("event loop is blocked", "stack", stack)
	}
}

// stackOfLoop returns that of a loop's running coroutine or callback, or "". Unlike
// runtime.Stack, a profile does not stop the other loops for as long as it takes.
func stackOfLoop(number string) (stack string) {
	var profile strings.Builder
	_ = pprof.Lookup("goroutine").WriteTo(&profile, 1) // a Builder cannot fail
	label := fmt.Sprintf("# labels: {%q:%q}\n", loopLabel, number)
	for record := range strings.SplitSeq(profile.String(), "\n\n") {
		switch _, frames, ours := strings.Cut(record, label); {
		case !ours:
		case strings.Contains(frames, coroutineFrame) && !strings.Contains(frames, awaitFrame):
			return formatFrames(frames)
		case strings.Contains(frames, callbackFrame):
			stack = formatFrames(frames)
		}
	}
	return stack
}

// formatFrames turns lines of "# address function+offset file:line" into the form of a panic's trace.
func formatFrames(frames string) string {
	var stack strings.Builder
	for line := range strings.Lines(frames) {
		if fields := strings.Fields(line); len(fields) >= 4 {
			function, _, _ := strings.Cut(fields[2], "+0x")
			fmt.Fprintf(&stack, "%s\n\t%s\n", function, strings.Join(fields[3:], " "))
		}
	}
	return stack.String()
}
