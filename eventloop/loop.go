package eventloop

import (
	"net"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop/internal/sys"
)

// yieldInterval is how long a loop works before it lets other goroutines have its processor.
const yieldInterval = time.Millisecond

// pollInterval is how long a loop that has work queued may go without asking for I/O, which costs as much as several callbacks.
const pollInterval = 20 * time.Microsecond

// Options configure a Loop. The zero value is ready to use.
type Options struct {
	// Report is told of trouble that has no caller to return to: a [*PanicError],
	// a [*SlowCallbackError], a Future's error that nobody looked at, a failed
	// accept. It runs on the loop, so it must not block. By default, reports go
	// to [log/slog] from another goroutine.
	Report func(error)

	// Resolver looks up host names for Dial. The default is [net.DefaultResolver].
	Resolver *net.Resolver
}

// A Loop runs callbacks, one at a time, on the goroutine that calls Run.
type Loop struct {
	options  Options
	poller   *sys.Poller
	root     scope
	internal internalOwner

	epoch     time.Time
	clock     time.Duration // since epoch, as of the last wait, callback or flush
	lastYield time.Duration // what Busy was then
	lastPoll  time.Duration
	busy      atomic.Int64
	stopwatch stopwatch

	watched   []watched // by descriptor
	timers    timerHeap
	ready     taskQueue
	unflushed []*Stream
	inbox     inbox
	stopping  atomic.Bool

	streams    int
	readBuffer []byte
	tlsBuffer  []byte
	offering   *Stream // whose OnData is running
	leftovers  *buffer // where a layer that it has added wants the input that it leaves
	pipes      pipePool
	names      nameCache
	handshakes handshakeList
	logging    defaultLog
}

// New returns a Loop that is not running yet. Close it when it is no longer needed.
func New(options Options) (*Loop, error) {
	poller, err := sys.NewPoller()
	if err != nil {
		return nil, err
	}
	l := &Loop{options: options, poller: poller, epoch: time.Now(), readBuffer: make([]byte, readSize)}
	l.internal.loop = l
	l.handshakes.limit = maxHandshakes
	if l.options.Report == nil {
		l.options.Report = l.logging.report
	}
	return l, nil
}

// Run runs the loop until Stop. It may be called again afterwards.
func (l *Loop) Run() {
	l.tick()
	for !l.stopping.Load() {
		l.turn()
	}
	l.stopping.Store(false)
}

func (l *Loop) turn() {
	events := l.wait() // 1. Wait for I/O, a Post or the next timer.
	began := l.clock
	l.deliver(events)  // 2. Deliver I/O.
	l.queuePosted()    // 3. Queue what was posted,
	l.queueDueTimers() //    and the timers that are due.
	l.runQueued()      // 4. Run the callbacks queued so far.
	l.flush()          // 5. Send what was written.
	l.busy.Add(int64(l.clock - began))
}

func (l *Loop) wait() (events []sys.Event) {
	if worked := l.Busy(); worked-l.lastYield > yieldInterval {
		l.lastYield = worked
		runtime.Gosched()
		l.tick()
	}
	next, timed := l.timers.next()
	switch {
	case l.ready.len() > 0 || len(l.unflushed) > 0 || timed && next <= l.clock:
		if l.clock-l.lastPoll < pollInterval {
			return nil
		}
		events = l.poller.Poll()
	case timed:
		events = l.poller.Sleep(l.epoch.Add(next))
	default:
		events = l.poller.Sleep(time.Time{})
	}
	l.lastPoll = l.tick()
	return events
}

func (l *Loop) runQueued() {
	for range l.ready.len() {
		l.call(l.ready.pop())
	}
}

func (l *Loop) flush() {
	if len(l.unflushed) == 0 {
		return
	}
	for i := 0; i < len(l.unflushed); i++ { // a Drain that ends may close a stream, which adds it
		s := l.unflushed[i]
		l.unflushed[i] = nil
		s.listed = false
		s.flush()
	}
	l.unflushed = l.unflushed[:0]
	l.tick()
}

// tick reads the clock. Whatever starts to run turns calls it first, or the time
// for which the loop stood still would count against the next callback.
func (l *Loop) tick() time.Duration {
	l.clock = l.elapsed()
	return l.clock
}

// Now returns the time on the clock that timers follow.
func (l *Loop) Now() time.Time { return time.Now() }

// Busy returns how long the loop has spent working, as against waiting. Any goroutine may call it.
func (l *Loop) Busy() time.Duration { return time.Duration(l.busy.Load()) }

// Stop makes Run return at the end of the current turn. Any goroutine may call it.
func (l *Loop) Stop() {
	l.stopping.Store(true)
	l.Post(func() {})
}

// inbox is the one part of a Loop that other goroutines write to.
type inbox struct {
	sync.Mutex
	posted []func()
	spare  []func()
	filled atomic.Bool
	closed bool
}

// Post has the loop call f, in the order of posting. Any goroutine may call it.
// If the loop has been closed, f never runs and Post returns false.
func (l *Loop) Post(f func()) bool {
	l.inbox.Lock()
	defer l.inbox.Unlock()
	if l.inbox.closed {
		return false
	}
	l.inbox.posted = append(l.inbox.posted, f)
	if len(l.inbox.posted) == 1 {
		l.inbox.filled.Store(true)
		l.poller.Wake()
	}
	return true
}

func (l *Loop) queuePosted() {
	if !l.inbox.filled.Load() {
		return
	}
	l.inbox.Lock()
	posted := l.inbox.posted
	l.inbox.posted = l.inbox.spare
	l.inbox.filled.Store(false)
	l.inbox.Unlock()

	for _, f := range posted {
		l.ready.push(plainTask(f))
	}
	clear(posted)
	l.inbox.spare = posted[:0]
}

// Close cancels all that is pending and releases the loop, which must not be
// running. Open streams are reset. Those already closing get a few seconds to
// deliver what was written to them.
func (l *Loop) Close() {
	if l.root.ended {
		return
	}
	l.tick()
	for s := range l.eachStream {
		if s.state == open {
			s.Reset(CauseShutdown, nil)
		}
	}
	l.root.end(false)
	CallLater(&l.internal, cutGrace, func() { l.ResetStreams(CauseShutdown) })
	for l.streams > 0 {
		l.turn()
	}

	l.inbox.Lock()
	l.inbox.closed = true
	l.inbox.Unlock()
	l.queuePosted()
	l.internal.end(false)
	for l.ready.len() > 0 {
		l.runQueued()
	}
	l.pipes.closeSpares()
	l.poller.Close()
	l.logging.Wait()
}

// ResetStreams calls Reset on every stream of the loop.
func (l *Loop) ResetStreams(cause Cause) {
	for s := range l.eachStream {
		s.Reset(cause, nil)
	}
}

// ClosingStreams returns how many streams have been closed and are still delivering their output.
func (l *Loop) ClosingStreams() (n int) {
	for s := range l.eachStream {
		if s.state != open {
			n++
		}
	}
	return n
}

func (l *Loop) eachStream(yield func(*Stream) bool) {
	for _, entry := range l.watched {
		if s, ok := entry.watcher.(*Stream); ok && !yield(s) {
			return
		}
	}
}
