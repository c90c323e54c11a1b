package eventloop

import (
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop/internal/sys"
)

// Most of a loop's time goes to a few streams, and most of its clients send little.
// So the quiet ones go first, and heavy work waits in a queue that gets a slice of each turn.

const (
	// bulkSize is the read that makes a stream a bulk one, until a smaller read or a pause.
	bulkSize = 32 << 10
	// bulkPause, or at most twice as long, is that pause.
	bulkPause = 32 * time.Millisecond

	bulkSlice = 200 * time.Microsecond
	// datagramSlice is shorter, since a batch of datagrams can be small at no cost, where a stream's read cannot.
	datagramSlice = 20 * time.Microsecond
	// In a long turn the slice grows to this part of the time that the rest took, so that small messages cannot starve it.
	bulkDivisor = 4

	crowded     = 32      // tasks in the queue
	messageSize = 1 << 10 // less than a full packet, so no piece of a download
)

// CallBulk calls f in the part of a turn that is for heavy work, after the bulk streams
// and calls that are waiting now. Do a long job in pieces of up to about 200 µs, each of
// which calls CallBulk for the next, and it will not delay other clients.
func CallBulk(owner Owner, f func()) *Timer {
	t := &Timer{owner: owner, callback: f}
	owner.Loop().queueBulk(t)
	return t
}

type bulkTask struct {
	task   task
	queued time.Duration
}

func (l *Loop) queueBulk(t task) { l.bulk.Push(bulkTask{t, l.clock}) }

// runBulk serves the bulk queue for one slice. Taken is how long the turn has lasted so far.
func (l *Loop) runBulk(taken time.Duration) {
	if l.bulk.Len() == 0 {
		return
	}
	// A quiet client's work is often a short chain of callbacks, which should not wait a slice for each.
	l.sinceBulk += taken
	if l.ready.Len() > 0 && l.sinceBulk < bulkSlice {
		return
	}
	began, slice, earned := l.clock, bulkSlice, l.sinceBulk/bulkDivisor
	l.sinceBulk = 0
	for l.bulk.Len() > 0 && l.clock < began+max(slice, earned) {
		l.call(l.bulk.Pop().task)
		if l.datagrams.out.pending() {
			l.flushDatagrams() // which is most of their cost, so it belongs in the slice
			slice = datagramSlice
		}
		if l.pairWoken { // its writer may be next again, and would leave it behind
			l.pairWoken = false
			l.runQueued()
			l.flush()
		}
	}
}

// spliceLimit returns how much one splice may move. A whole pipe is by far the cheapest. But on a crowded loop
// that can take milliseconds, so it is less while there are quiet clients to notice.
func (l *Loop) spliceLimit() int {
	if l.bulk.Len() > crowded && l.clock-l.lastMessage < time.Second {
		return readSize
	}
	return sys.PipeSize
}

// A bulkMark is zero for a quiet stream. For a bulk one it says when it was last served, in
// units of bulkPause, plus one. It is short because idle streams are many, and may wrap around.
type bulkMark uint16

func (l *Loop) bulkMark() bulkMark { return bulkMark(l.clock/bulkPause) + 1 }

// noteRead is told the size of each read or splice that moved anything.
func (s *Stream) noteRead(size int) {
	if s.bulk == 0 && size <= messageSize {
		s.loop.lastMessage = s.loop.clock
	}
	s.bulk = 0
	if size >= bulkSize {
		s.markBulk()
	}
}

// markBulk leaves out a stream in memory. Its writer has had its turn already, and would get ahead of it.
func (s *Stream) markBulk() {
	if s.fd != noSocket {
		s.bulk = s.loop.bulkMark()
	}
}

// endBulkAfterPause makes a stream quiet again if its peer has paused. One that we have held back has not.
func (s *Stream) endBulkAfterPause() {
	if s.bulk != 0 && !s.readable && s.loop.bulkMark()-s.bulk > 1 {
		s.bulk = 0
	}
}

// noteServed keeps the wait in the bulk queue from counting as the peer's pause.
func (s *Stream) noteServed() {
	if s.bulk != 0 {
		s.bulk = s.loop.bulkMark()
	}
}

// resumeOutput sends what waited while the socket was full. Sending much is bulk work too.
func (s *Stream) resumeOutput() {
	s.full = false
	if s.Buffered() < bulkSize {
		s.flush()
	} else {
		s.loop.queueBulk((*sendingStream)(s))
	}
}

type sendingStream Stream

func (s *sendingStream) run()                { (*Stream)(s).flush() }
func (s *sendingStream) blame() (Owner, any) { return (*Stream)(s).blame() }
