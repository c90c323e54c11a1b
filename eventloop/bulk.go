package eventloop

import "time"

// Most of a loop's time goes to a few streams, and most of its clients send little.
// So the quiet ones go first, and heavy work waits in a queue that gets a slice of each turn.

const (
	// bulkSize is the read that makes a stream a bulk one, until a smaller read or a pause.
	bulkSize = 32 << 10
	// bulkPause, or at most twice as long, is that pause.
	bulkPause = 32 * time.Millisecond

	bulkSlice = 200 * time.Microsecond
	// In a long turn the slice grows to this part of the time that the rest took, so that small messages cannot starve it.
	bulkDivisor = 4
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

func (l *Loop) queueBulk(t task) { l.bulk.push(bulkTask{t, l.clock}) }

// runBulk is given the time that the turn has taken so far.
func (l *Loop) runBulk(taken time.Duration) {
	for end := l.clock + max(bulkSlice, taken/bulkDivisor); l.bulk.len() > 0 && l.clock < end; {
		l.call(l.bulk.pop().task)
	}
}

// A bulkMark says until when a stream is a bulk one, in units of bulkPause. It is short because
// idle streams are many. When it comes round again, after half an hour, one read may wait its turn.
type bulkMark uint16

func (l *Loop) bulkClock() bulkMark { return bulkMark(l.clock / bulkPause) }

// noteRead is told the size of each read or splice that moved anything.
func (m *bulkMark) noteRead(l *Loop, size int) {
	if *m = 0; size >= bulkSize {
		*m = l.bulkClock() + 1
	}
}

func (m bulkMark) isBulk(l *Loop) bool { return m != 0 && m-l.bulkClock() <= 1 }
