package eventloop

import (
	"net"
	"sync/atomic"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop/internal/buffer"
	"github.com/caddy-ioloop/ioloop/eventloop/internal/ring"
	"github.com/caddy-ioloop/ioloop/eventloop/internal/sys"
	"github.com/caddy-ioloop/ioloop/eventloop/internal/timerheap"
	"github.com/caddy-ioloop/ioloop/internal/clock"
	"github.com/caddy-ioloop/ioloop/internal/resolve"
)

// Each step of a turn is bounded, so that no burst holds up the next poll for long. What is left over goes first in the next turn.
const (
	timerShare    = 128
	callbackShare = 512
)

// Options configure a Loop. The zero value is ready to use.
type Options struct {
	// Report is told of trouble that has no caller to return to: a [*PanicError],
	// a [*SlowCallbackError], a Future's error that nobody looked at, a failed
	// accept. It runs on the loop, so it must not block. By default, reports go
	// to [log/slog] from another goroutine.
	Report func(error)

	// Blocked is told of a callback or coroutine that is holding the loop, while it
	// does, with its stack. It runs on another goroutine. The default logs to [log/slog].
	Blocked func(stack string)

	// CloseAbandoned resets an accepted stream, with [ErrAbandoned], if for some seconds after
	// its peer has closed it has no Receiver, owns nothing that is pending and is not written to.
	CloseAbandoned bool

	// Resolver looks up host names for Dial. The default is [net.DefaultResolver].
	Resolver *net.Resolver
}

// A Loop runs callbacks, one at a time, on the goroutine that calls Run.
type Loop struct {
	options  Options
	poller   *sys.Poller
	root     scope
	internal internalOwner

	clock        time.Duration // of package clock, as of the last wait, callback or flush
	polls        pollTimes
	busy         atomic.Int64
	workingSince atomic.Int64 // 0 between turns
	stopwatch    stopwatch
	runner       runner

	watched     watchTable
	timers      timerheap.Heap[*alarm]
	ready       ring.Ring[task]
	bulk        ring.Ring[bulkTask]
	sinceBulk   time.Duration // spent on other work while the bulk queue waited
	pairWoken   bool          // a stream in memory has joined ready since the last bulk task
	lastMessage time.Duration // when a quiet stream last read a little
	unflushed   []*Stream
	inbox       inbox
	stopping    atomic.Bool

	exiting       atomic.Bool   // since ResetIfKilled
	abortPatience time.Duration // if not the default

	admission  admission
	dialled    dialledStreams
	streams    int
	readBuffer []byte
	tlsBuffer  []byte
	offering   *Stream        // whose OnData is running
	leftovers  *buffer.Buffer // where a layer that it has added wants the input that it leaves
	pipes      pipePool
	datagrams  datagramIO
	names      *resolve.Cache // from the first dial by name
	handshakes handshakeList
	logging    defaultLog
}

// New returns a Loop that is not running yet. Close it when it is no longer needed.
func New(options Options) (*Loop, error) {
	poller, err := sys.NewPoller()
	if err != nil {
		return nil, err
	}
	l := &Loop{options: options, poller: poller, clock: clock.Now(), readBuffer: make([]byte, readSize)}
	l.internal.loop, l.admission.loop = l, l
	presizeDescriptorTable()
	descriptors.Measure()
	l.handshakes.limit = maxHandshakes
	if l.options.Report == nil {
		l.options.Report = l.logging.report
	}
	return l, nil
}

// Run runs the loop until Stop. It may be called again afterwards.
func (l *Loop) Run() {
	l.enter()
	defer l.leave()
	l.tick()
	for !l.stopping.Load() {
		l.turn()
	}
	l.stopping.Store(false)
}

func (l *Loop) turn() {
	events := l.wait() // 1. Wait for I/O, a Post or the next timer.
	began := l.beginWork()
	l.deliver(events)          // 2. Deliver I/O. Bulk streams only join their queue.
	l.queuePosted()            // 3. Queue what was posted,
	l.queueDueTimers()         //    and the timers that are due.
	l.runQueued()              // 4. Run the callbacks queued so far.
	l.flush()                  // 5. Send what was written.
	l.runBulk(l.clock - began) // 6. Serve the bulk queue for a moment,
	l.flush()                  //    and send what that wrote.
	l.endWork(began)
}

func (l *Loop) runQueued() {
	for range min(l.ready.Len(), callbackShare) {
		l.call(l.ready.Pop())
	}
}

func (l *Loop) hasWork() bool {
	return l.ready.Len() > 0 || l.bulk.Len() > 0 || len(l.unflushed) > 0 || l.datagrams.out.pending()
}

func (l *Loop) flush() {
	if l.datagrams.out.pending() {
		l.flushDatagrams()
	}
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

func (l *Loop) flushDatagrams() {
	l.datagrams.out.flush()
	l.tick()
}

// tick reads the clock. Whatever starts to run turns calls it first, or the time
// for which the loop stood still would count against the next callback.
func (l *Loop) tick() time.Duration {
	l.clock = clock.Now()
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

// Close cancels all that is pending and releases the loop, which must not be
// running. Open streams are reset. Those already closing get a few seconds to
// deliver what was written to them.
func (l *Loop) Close() {
	if l.root.ended {
		return
	}
	l.enter()
	defer l.leave()
	l.tick()
	for s := range l.eachStream {
		if s.state == open {
			s.leaveIfWhole(CauseShutdown)
		}
	}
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
	for l.ready.Len() > 0 {
		l.runQueued()
	}
	watchdog.moveListeners(l)
	l.closeNames()
	l.pipes.closeSpares()
	l.dialled.spent.closeAll(l)
	l.datagrams.close(l)
	l.poller.Close()
	l.logging.Wait()
}
