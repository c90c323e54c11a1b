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

	"github.com/caddy-ioloop/ioloop/eventloop/internal/labels"
)

const (
	// blockedReportInterval spaces a loop's reports.
	blockedReportInterval = 5 * time.Second
	// A profile walks every goroutine's stack, so the next waits this many times as long as it took, up to that interval.
	profileRest = 10
	// A profile keeps the innermost 128 frames of a stack. One that shows this many may lack those that say what it is.
	deepStack = 100

	loopLabel      = "eventloop"
	turnFrame      = "/eventloop.(*Loop).turn"
	resumeFrame    = "/eventloop.(*routine[...]).run"
	callbackFrame  = "/eventloop.(*Loop).call"
	coroutineFrame = "/eventloop.(*routine[...]).main"
	awaitFrame     = "/eventloop.(*Future[...]).Await"
)

var lastLoopNumber atomic.Int64

// A blockReport is a loop's part in the watchdog's reports, under the watchdog's mutex.
type blockReport struct {
	number string          // the value of the label of the loop's goroutine, and of its coroutines, which inherit it
	caller context.Context // has the labels that the goroutine had before
	turn   int64           // when the last turn began that was reported
	next   time.Time
}

// watch registers a loop that begins to run on the calling goroutine, and labels that goroutine.
func (w *loopWatchdog) watch(l *Loop) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	r := &l.runner.blocked
	if r.number == "" {
		r.number = strconv.FormatInt(lastLoopNumber.Add(1), 10)
	}
	r.caller = labels.Current()
	pprof.SetGoroutineLabels(pprof.WithLabels(r.caller, pprof.Labels(loopLabel, r.number)))
	w.running[l] = struct{}{}
}

func (w *loopWatchdog) unwatch(l *Loop) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	pprof.SetGoroutineLabels(l.runner.blocked.caller)
	delete(w.running, l)
}

// checkBlocked starts one profile for all the stuck loops that are due a report. It is called with the mutex held.
func (w *loopWatchdog) checkBlocked(stuck []*Loop) {
	now := time.Now()
	if len(stuck) == 0 || w.profiling || now.Before(w.nextProfile) {
		return
	}
	turns := map[*Loop]int64{}
	for _, l := range stuck {
		if r, turn := &l.runner.blocked, l.workingSince.Load(); l.Stuck() && turn != r.turn && !now.Before(r.next) {
			r.turn, r.next, turns[l] = turn, now.Add(blockedReportInterval), turn
		}
	}
	if len(turns) > 0 {
		w.profiling = true
		go w.reportBlocked(turns, w.profile)
	}
}

func (w *loopWatchdog) reportBlocked(turns map[*Loop]int64, profile func() map[string][]string) {
	began, stacks := time.Now(), map[*Loop]string{}
	goroutines := profile()
	for l := range turns {
		stacks[l] = runningStack(goroutines[l.runner.blocked.number])
	}

	w.mutex.Lock()
	defer w.mutex.Unlock()
	w.profiling, w.nextProfile = false, time.Now().Add(min(profileRest*time.Since(began), blockedReportInterval))
	for l, stack := range stacks {
		switch {
		case stack == "", l.workingSince.Load() != turns[l]: // it was only short of CPU, or has gone on
			l.runner.blocked.turn = 0 // so it is looked at again, if this turn does block
		case l.options.Blocked != nil:
			go l.options.Blocked(stack)
		default:
			go slog.Warn("event loop is blocked", "stack", stack)
		}
	}
}

// goroutinesByLoop returns, by a loop's number, the frames of its goroutine and of all that were started on it.
// Unlike runtime.Stack, a profile does not stop the other loops for as long as it takes.
func goroutinesByLoop() map[string][]string {
	var profile strings.Builder
	_ = pprof.Lookup("goroutine").WriteTo(&profile, 1) // a Builder cannot fail
	goroutines := map[string][]string{}
	for record := range strings.SplitSeq(profile.String(), "\n\n") {
		if _, rest, labelled := strings.Cut(record, `"`+loopLabel+`":"`); labelled {
			number, _, _ := strings.Cut(rest, `"`)
			_, frames, _ := strings.Cut(rest, "\n")
			goroutines[number] = append(goroutines[number], frames)
		}
	}
	return goroutines
}

// runningStack picks the running coroutine or callback from one loop's goroutines. It returns "" if there is none.
func runningStack(goroutines []string) string {
	var deep string
	for _, frames := range goroutines {
		has := func(frame string) bool { return strings.Contains(frames, frame) }
		switch {
		case has(awaitFrame), has(resumeFrame):
		case has(coroutineFrame), has(callbackFrame):
			return formatFrames(frames)
		case has(turnFrame):
			return ""
		case strings.Count(frames, "\n") >= deepStack:
			deep = frames
		}
	}
	return formatFrames(deep)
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
