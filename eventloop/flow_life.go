package eventloop

import (
	"math"
	"time"
)

const (
	// An accepted flow is established once its peer sends again this long after its first datagram.
	establishedAfter = time.Second

	// dormantAfter is the idle time from which an established flow may be evicted.
	dormantAfter = 30 * time.Second

	// oneWayIdleTimeout ends a flow that expects no reply. It leaves time for an ICMP refusal, and spares a steady sender a socket for each datagram.
	oneWayIdleTimeout = time.Second
)

// A phase is where a flow is in its life. A datagram changes it in [Flow.noteActivity], and the clock in [flowTable.expire].
// Room is made from the first phase that has any flow, and never from the last.
type phase uint8

const (
	oneWay      phase = iota // expects no reply
	answered                 // not established, and owes no reply
	unanswered               // not established
	dormant                  // established, and idle for long
	established              // and active lately
	phases
)

// A flowLife is the part of a flow that an accepted one has, and a dialled one only with an idle timeout.
type flowLife struct {
	next         *Flow      // in home.flows
	table        *flowTable // nil until it has entered one, and once it is closed
	older, newer *Flow      // in the table's list for its phase
	began        time.Duration
	phase        phase
	established  bool
	listed       bool // in home.flows
}

// noteActivity follows each datagram, either way.
func (f *Flow) noteActivity() {
	f.lastActive = f.home.loop.clock
	if f.life != nil && f.life.table != nil {
		f.life.table.touch(f, f.activePhase())
	}
}

func (f *Flow) activePhase() phase {
	switch {
	case f.dialled:
		return unanswered
	case f.replies.each == 0:
		return oneWay
	case f.life.established:
		return established
	case f.replies.owed > 0 || f.holding():
		return unanswered
	}
	return answered
}

// noteArrival is for each datagram from an accepted flow's peer.
func (f *Flow) noteArrival() {
	if f.life.established || f.home.loop.clock-f.life.began < establishedAfter {
		return
	}
	f.life.established = true
	if f.rare == nil {
		return
	}
	for _, callback := range f.rare.onEstablished {
		CallSoon(f, callback)
	}
	f.rare.onEstablished = nil
}

// stay returns the idle time at which a flow leaves its phase.
func (t *flowTable) stay(p phase) time.Duration {
	switch p {
	case oneWay:
		return min(t.idleTimeout, oneWayIdleTimeout)
	case established:
		return min(t.idleTimeout, dormantAfter)
	default:
		return t.idleTimeout
	}
}

// expire is for a flow whose stay is over.
func (t *flowTable) expire(f *Flow) {
	switch f.life.phase {
	case established:
		t.touch(f, dormant)
	case oneWay:
		f.Close()
	default:
		f.CloseWith(CauseIdleTimeout, nil)
	}
}

// SetIdleTimeout closes the flow once no datagram has moved, either way, for the given time. Zero turns that off.
func (f *Flow) SetIdleTimeout(timeout time.Duration) {
	if f.life == nil {
		f.life = new(flowLife)
	}
	var key tableKey
	if f.life.table != nil {
		key = f.life.table.tableKey
	}
	key.idleTimeout = timeout
	f.moveTo(key)
}

// A replyCount says how many replies are owed: by an accepted flow to its peer, or to a dialled flow by its peer.
type replyCount struct {
	owed    uint32
	each    uint16
	ending  bool // the flow ends when none is owed
	unasked bool // more have come than were owed, and so may again
}

func (r *replyCount) add(n int) { r.owed = uint32(min(int64(r.owed)+int64(n), math.MaxInt32)) }

func (r *replyCount) request() { r.add(int(r.each)) }

// reply reports whether that was the last one owed.
func (r *replyCount) reply() bool {
	if r.owed == 0 {
		r.unasked = true
		return false
	}
	r.owed--
	return r.owed == 0
}

// ExpectReplies says how many replies each further datagram gets. The default is 1, and for a dialled flow that of a flow that owns it.
//
// After this call, an accepted flow ends once it has sent them all, or with 0 after a second with no datagram.
// If a dialled flow is closed before it has had them all, no other gets its port and peer for 5 s, and so none gets its replies.
func (f *Flow) ExpectReplies(each uint16) {
	f.replies.each, f.replies.ending = each, !f.dialled
}

func (f *Flow) endIfAnswered() {
	if f.replies.ending && f.replies.owed == 0 && !f.holding() {
		f.Close()
	}
}
