package server

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/clock"
	"github.com/caddy-ioloop/ioloop/layer4"
)

const (
	// A session is established once its client sends again this long after its first datagram.
	establishedAfter = time.Second

	defaultIdleTimeout            = 30 * time.Second
	defaultEstablishedIdleTimeout = 2 * time.Minute

	// dormantAfter is the idle time from which an established session may be evicted.
	dormantAfter = 30 * time.Second

	// oneWayIdleTimeout ends a session that expects no reply. It leaves time for an ICMP refusal, and spares a steady sender a socket for each datagram.
	oneWayIdleTimeout = time.Second

	sweepShare = 64 // sessions in one callback
)

// A class says how much a session would be missed. Room is made from the first class that has any, and never from the last.
type class uint8

const (
	oneWay      class = iota // expects no reply
	answered                 // not established, and owed no reply
	unanswered               // not established
	dormant                  // established, and idle for long
	established              // and active lately
	classes
)

// A sessionTable holds a server's sessions on one loop. Each class is a list in the order
// of last activity, so its head is the next to time out and the first to be evicted.
type sessionTable struct {
	tableKey
	worker *Worker
	lists  [classes]sessionList
	timer  *eventloop.Timer
	due    time.Duration // of the timer, since the process started

	// Other loops read these.
	lengths  [classes]atomic.Int32
	promised atomic.Int32 // evictions that they have asked for, and that are still to be done
}

// A tableKey has the timeout because a session keeps the one that it began with.
type tableKey struct {
	state       *serverState
	idleTimeout time.Duration
	dials       bool // its sessions have an upstream, and so a socket of their own
}

type sessionList struct{ head, tail *session }

// sessionTables lists the tables of all loops. It changes seldom, and is replaced when it does.
type sessionTables struct {
	sync.Mutex
	all atomic.Pointer[[]*sessionTable]
}

func (tables *sessionTables) change(change func([]*sessionTable) []*sessionTable) {
	tables.Lock()
	defer tables.Unlock()
	tables.all.Store(new(change(slices.Clone(*tables.all.Load()))))
}

func (w *Worker) sessionTable(key tableKey) *sessionTable {
	t := w.sessions[key]
	if t != nil {
		return t
	}
	t = &sessionTable{tableKey: key, worker: w}
	w.sessions[key] = t
	w.process.tables.change(func(all []*sessionTable) []*sessionTable { return append(all, t) })
	t.sweepIn(t.stay(unanswered))
	return t
}

// add puts a session at the end of a class.
func (t *sessionTable) add(s *session, to class) {
	t.lists[to].push(s)
	t.lengths[to].Add(1)
	s.table, s.class, s.placed = t, to, s.LastActive()
	if to == oneWay {
		t.sweepIn(t.stay(oneWay))
	}
}

func (t *sessionTable) remove(s *session) {
	t.lists[s.class].remove(s)
	t.lengths[s.class].Add(-1)
	s.table = nil
}

// touch is for a session that has just been active, and now belongs to a class.
func (t *sessionTable) touch(s *session, now class) {
	s.placed = s.LastActive()
	switch list := &t.lists[now]; {
	case now != s.class:
		t.remove(s)
		t.add(s, now)
	case list.tail != s:
		list.remove(s)
		list.push(s)
	}
}

// idlest returns the head of a class. It first moves to the end each session that has been
// active without a touch, as one is whose datagrams are held while a handler waits.
func (t *sessionTable) idlest(c class) *session {
	for {
		s := t.lists[c].head
		if s == nil || s.placed == s.LastActive() {
			return s
		}
		t.touch(s, c)
	}
}

func (l *sessionList) push(s *session) {
	if s.older, s.newer = l.tail, nil; l.tail == nil {
		l.head = s
	} else {
		l.tail.newer = s
	}
	l.tail = s
}

func (l *sessionList) remove(s *session) {
	if s.older == nil {
		l.head = s.newer
	} else {
		s.older.newer = s.newer
	}
	if s.newer == nil {
		l.tail = s.older
	} else {
		s.newer.older = s.older
	}
	s.older, s.newer = nil, nil
}

// stay returns the idle time at which a session leaves its class. An established one becomes dormant, and any other ends.
func (t *sessionTable) stay(c class) time.Duration {
	timeout := t.idleTimeout
	if timeout == 0 {
		if timeout = defaultIdleTimeout; c >= dormant {
			timeout = defaultEstablishedIdleTimeout
		}
	}
	switch c {
	case oneWay:
		return min(timeout, oneWayIdleTimeout)
	case established:
		return min(timeout, dormantAfter)
	default:
		return timeout
	}
}

// sweepIn sees that the table's one timer runs no later than that.
func (t *sessionTable) sweepIn(delay time.Duration) {
	if due := clock.Now() + min(delay, dormantAfter); t.timer == nil || due < t.due {
		t.timer.Cancel()
		t.timer, t.due = eventloop.CallAt(t.worker.loop, clock.Time(due), t.sweep), due
	}
}

// sweep ends the sessions that have been idle for too long, and the table once it is empty.
func (t *sessionTable) sweep() {
	const slack = 5 * time.Millisecond // gathers the timeouts of a busy server
	next, share := t.stay(established), sweepShare
	for _, c := range [...]class{established, dormant, unanswered, answered, oneWay} {
		for s := t.idlest(c); s != nil; s = t.idlest(c) {
			if left := t.stay(c) - s.IdleFor(); left > 0 {
				next = min(next, left+slack)
				break
			}
			if share--; share < 0 {
				next = 0
				break
			}
			t.expire(s)
		}
	}
	if t.timer = nil; t.lists != [classes]sessionList{} {
		t.sweepIn(next)
		return
	}
	delete(t.worker.sessions, t.tableKey)
	t.worker.process.tables.change(func(all []*sessionTable) []*sessionTable {
		return slices.DeleteFunc(all, func(other *sessionTable) bool { return other == t })
	})
}

func (t *sessionTable) expire(s *session) {
	switch t.remove(s); s.class {
	case established:
		t.add(s, dormant)
	case oneWay:
		s.Close()
	default:
		s.CloseWith(eventloop.CauseIdleTimeout, nil)
	}
}

// makeRoom has one of a server's sessions evicted, and reports whether there was one.
func (w *Worker) makeRoom(state *serverState) bool {
	return w.evictOne(func(key tableKey) bool { return key.state == state })
}

// evictOne is makeRoom among the tables that suit. A session on another loop
// goes a moment later, so a limit may be passed by the evictions that are under way.
func (w *Worker) evictOne(suits func(tableKey) bool) bool {
	all := *w.process.tables.all.Load()
	for c := range established {
		for _, t := range w.sessions {
			if suits(t.tableKey) && t.hasUpTo(c, t.promised.Load()+1) {
				t.evict()
				return true
			}
		}
		for _, t := range all {
			if t.worker != w && suits(t.tableKey) && t.promiseEviction(c) {
				return true
			}
		}
	}
	return false
}

// hasUpTo reports whether the classes up to last have n sessions together.
func (t *sessionTable) hasUpTo(last class, n int32) bool {
	for c := range last + 1 {
		n -= t.lengths[c].Load()
	}
	return n <= 0
}

func (t *sessionTable) promiseEviction(last class) bool {
	for promised := t.promised.Load(); t.hasUpTo(last, promised+1); promised = t.promised.Load() {
		if t.promised.CompareAndSwap(promised, promised+1) {
			return t.worker.loop.Post(func() {
				t.evict()
				t.promised.Add(-1)
			})
		}
	}
	return false
}

func (t *sessionTable) evict() {
	for c := range established {
		if s := t.idlest(c); s != nil {
			t.remove(s)
			s.CloseWith(layer4.CauseEvicted, nil)
			return
		}
	}
}
