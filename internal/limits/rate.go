package limits

import (
	"hash/maphash"
	"sync"
	"sync/atomic"
	"time"
)

// A Rate allows one event in each Interval, and Burst at once.
//
// Its state is one time: when the events so far will have been paid for (the generic cell rate
// algorithm). Unlike a rate.Limiter, that needs no lock, and fits in a table's entry.
type Rate struct {
	Interval time.Duration
	Burst    int
}

// charge returns the state after one more event, and whether that event is allowed.
func (r Rate) charge(paidAt, now time.Duration) (time.Duration, bool) {
	next := max(paidAt, now) + r.Interval
	return next, next-now <= r.Interval*time.Duration(r.Burst)
}

// A Limiter applies a Rate to all clients together.
type Limiter struct {
	Rate
	paidAt atomic.Int64
}

// Allow takes the time on a clock that never goes back. A nil Limiter allows everything.
func (l *Limiter) Allow(now time.Duration) bool {
	for l != nil {
		before := l.paidAt.Load()
		after, ok := l.charge(time.Duration(before), now)
		if !ok || l.paidAt.CompareAndSwap(before, int64(after)) {
			return ok
		}
	}
	return true
}

// raiseDebt has l need at least debt to earn its whole burst again.
func (l *Limiter) raiseDebt(debt, now time.Duration) {
	for l != nil {
		before := l.paidAt.Load()
		if l.paidAt.CompareAndSwap(before, max(before, int64(now+debt))) {
			return
		}
	}
}

// The table of a ClientLimiter has 262,144 entries, and takes 4.5 MiB once all its pages are in use.
const (
	ratePages   = 256
	pageSets    = 128
	rateSets    = ratePages * pageSets
	rateSetSize = 8
)

// A ClientLimiter applies a Rate to each client, in a table of a fixed size. A newcomer takes the
// place of the client that has used least, and of one that is being refused only if all in its set are.
type ClientLimiter struct {
	Rate
	pages [ratePages]atomic.Pointer[[pageSets]rateSet] // made at first use, since each route may have a table
}

type rateSet struct {
	sync.Mutex
	refused [rateSetSize]bool
	keys    [rateSetSize]Key
	paidAt  [rateSetSize]time.Duration
}

// lockSet returns the client's set, locked.
func (l *ClientLimiter) lockSet(client Key) *rateSet {
	i := maphash.Comparable(seed, client) % rateSets
	page := &l.pages[i/pageSets]
	if page.Load() == nil {
		page.CompareAndSwap(nil, new([pageSets]rateSet))
	}
	set := &page.Load()[i%pageSets]
	set.Lock()
	return set
}

// Allow is as for a [Limiter].
func (l *ClientLimiter) Allow(client Key, now time.Duration) bool {
	if l == nil {
		return true
	}
	set := l.lockSet(client)
	defer set.Unlock()
	i := set.find(client, now)
	after, ok := l.charge(set.paidAt[i], now)
	if ok {
		set.paidAt[i] = after
	} else {
		set.refused[i] = true
	}
	return ok
}

// forgive gives a client its whole burst again.
func (l *ClientLimiter) forgive(client Key, now time.Duration) {
	set := l.lockSet(client)
	defer set.Unlock()
	set.paidAt[set.find(client, now)] = now
}

// raiseDebt has a client need at least debt to earn its whole burst again.
func (l *ClientLimiter) raiseDebt(client Key, debt, now time.Duration) {
	set := l.lockSet(client)
	defer set.Unlock()
	i := set.find(client, now)
	set.paidAt[i] = max(set.paidAt[i], now+debt)
}

// debts returns that time for the clients that have used some of their burst.
func (l *ClientLimiter) debts(now time.Duration) map[Key]time.Duration {
	if l == nil {
		return nil
	}
	debts := map[Key]time.Duration{}
	for p := range l.pages {
		page := l.pages[p].Load()
		for i := 0; page != nil && i < pageSets; i++ {
			page[i].Lock()
			keys, paidAt := page[i].keys, page[i].paidAt
			page[i].Unlock()
			for j, client := range keys {
				if paidAt[j] > now {
					debts[client] = paidAt[j] - now
				}
			}
		}
	}
	return debts
}

// find returns the client's entry, which it makes if there is none.
func (s *rateSet) find(client Key, now time.Duration) (i int) {
	for j, key := range s.keys {
		s.refused[j] = s.refused[j] && s.paidAt[j] > now
		switch {
		case key == client:
			return j
		case s.refused[j] == s.refused[i] && s.paidAt[j] < s.paidAt[i], s.refused[i] && !s.refused[j]:
			i = j
		}
	}
	s.keys[i], s.paidAt[i], s.refused[i] = client, 0, false
	return i
}
