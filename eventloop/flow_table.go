package eventloop

import (
	"math"
	"sync/atomic"
	"time"

	"github.com/caddy-ioloop/ioloop/internal/udphost"
)

const (
	never      time.Duration = math.MaxInt64 / 2
	sweepShare               = 64                   // flows in one callback
	sweepSlack               = 5 * time.Millisecond // gathers the timeouts of a busy server
)

var causeEvicted = NewCause("evicted")

// A flowTable holds one loop's flows that are alike. Each phase is a list in the order of last activity,
// so its head is the next to time out and the first to be evicted, and a datagram changes no timer.
type flowTable struct {
	tableKey
	loop  *Loop
	lists [phases]flowList
	timer *Timer
	due   time.Duration // of the timer

	// Other loops read these.
	lengths  [phases]atomic.Int32
	promised atomic.Int32 // evictions that they have asked for, and that are still to be done
}

type tableKey struct {
	group       any // the flows that share a limit; nil for those that are never evicted
	idleTimeout time.Duration
	dials       bool // they own a dialled flow, and so a descriptor and a port
}

type flowList struct{ head, tail *Flow }

func (l *flowList) push(f *Flow) {
	f.life.older, f.life.newer = l.tail, nil
	if l.tail == nil {
		l.head = f
	} else {
		l.tail.life.newer = f
	}
	l.tail = f
}

func (l *flowList) remove(f *Flow) {
	older, newer := f.life.older, f.life.newer
	if older == nil {
		l.head = newer
	} else {
		older.life.newer = newer
	}
	if newer == nil {
		l.tail = older
	} else {
		newer.life.older = older
	}
	f.life.older, f.life.newer = nil, nil
}

func (l *Loop) flowTable(key tableKey) *flowTable {
	if key.idleTimeout <= 0 {
		key.idleTimeout = never
	}
	t := l.datagrams.tables[key]
	if t == nil {
		t = &flowTable{tableKey: key, loop: l}
		if l.datagrams.tables == nil {
			l.datagrams.tables = map[tableKey]*flowTable{}
		}
		l.datagrams.tables[key] = t
		flowBudget.tables.Store(t, nil)
		t.sweepIn(t.stay(established))
	}
	return t
}

// moveTo puts an open flow in the table for key.
func (f *Flow) moveTo(key tableKey) {
	if f.Closed() {
		return
	}
	f.leaveTable()
	f.lastActive = f.home.loop.clock // the lists must stay in order
	p := f.activePhase()
	if p == answered && f.bytesIn == 0 { // its first datagram comes next
		p = unanswered
	}
	f.home.loop.flowTable(key).add(f, p)
}

func (f *Flow) leaveTable() {
	if f.life != nil && f.life.table != nil {
		f.life.table.remove(f)
	}
}

func (t *flowTable) add(f *Flow, p phase) {
	t.lists[p].push(f)
	t.lengths[p].Add(1)
	f.life.table, f.life.phase = t, p
	if p == oneWay {
		t.sweepIn(t.stay(oneWay))
	}
}

func (t *flowTable) remove(f *Flow) {
	t.lists[f.life.phase].remove(f)
	t.lengths[f.life.phase].Add(-1)
	f.life.table = nil
}

// touch puts a flow at the end of a phase.
func (t *flowTable) touch(f *Flow, p phase) {
	list := &t.lists[p]
	switch {
	case p != f.life.phase:
		t.remove(f)
		t.add(f, p)
	case list.tail != f:
		list.remove(f)
		list.push(f)
	}
}

// sweepIn sees that the table's one timer runs no later than that.
func (t *flowTable) sweepIn(delay time.Duration) {
	due := t.loop.clock + delay
	if t.timer == nil || due < t.due {
		t.timer.Cancel()
		t.timer, t.due = callAt(&t.loop.internal, due, t.sweep), due
	}
}

// sweep expires the flows that have been idle for too long, and forgets the table once it is empty.
func (t *flowTable) sweep() {
	next, share := t.stay(established), sweepShare
	for _, p := range [...]phase{established, dormant, unanswered, answered, oneWay} {
		for f := t.lists[p].head; f != nil; f = t.lists[p].head {
			if left := t.stay(p) - f.IdleFor(); left > 0 {
				next = min(next, left+sweepSlack)
				break
			}
			if share == 0 {
				next = 0
				break
			}
			share--
			t.expire(f)
		}
	}
	t.timer = nil
	if t.lists == [phases]flowList{} {
		t.forget()
	} else {
		t.sweepIn(next)
	}
}

func (t *flowTable) forget() {
	delete(t.loop.datagrams.tables, t.tableKey)
	flowBudget.tables.Delete(t)
}

// withinFlowCap reports whether the process may keep the accepted flow that it has just counted, perhaps in another's place.
func (l *Loop) withinFlowCap() bool {
	return flowBudget.accepted.Load() <= udphost.MaxFlows || l.evictOne(nil, func(tableKey) bool { return true })
}

func (h *loopHost) EvictFlow(group any) bool {
	return (*Loop)(h).evictOne(nil, func(key tableKey) bool { return key.group == group })
}

// evictOne is EvictFlow among the tables that suit, and never takes the spared flow. One on
// another loop goes a moment later, so a limit may be passed by the evictions that are under way.
func (l *Loop) evictOne(spared *Flow, suits func(tableKey) bool) bool {
	for p := range established {
		var idlest *Flow
		for key, t := range l.datagrams.tables {
			f := t.lists[p].head
			evictable := f != nil && f != spared && key.group != nil && suits(key) && t.hasUpTo(p, t.promised.Load()+1)
			if evictable && (idlest == nil || f.lastActive < idlest.lastActive) {
				idlest = f
			}
		}
		if idlest != nil {
			idlest.CloseWith(causeEvicted, nil)
			return true
		}
		for key := range flowBudget.tables.Range {
			t := key.(*flowTable)
			if t.loop != l && t.group != nil && suits(t.tableKey) && t.promiseEviction(p) {
				return true
			}
		}
	}
	return false
}

// hasUpTo reports whether the phases up to last have n flows together.
func (t *flowTable) hasUpTo(last phase, n int32) bool {
	for p := range last + 1 {
		n -= t.lengths[p].Load()
	}
	return n <= 0
}

func (t *flowTable) promiseEviction(last phase) bool {
	for promised := t.promised.Load(); t.hasUpTo(last, promised+1); promised = t.promised.Load() {
		if t.promised.CompareAndSwap(promised, promised+1) {
			return t.loop.Post(t.keepPromise)
		}
	}
	return false
}

func (t *flowTable) keepPromise() {
	defer t.promised.Add(-1)
	for p := range established {
		if f := t.lists[p].head; f != nil {
			f.CloseWith(causeEvicted, nil)
			return
		}
	}
}
