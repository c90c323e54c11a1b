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

// The table of a ClientLimiter has 262,144 entries, and takes 4.5 MiB once all its pages are in use.
const (
	rateSets    = 1 << 15
	rateSetSize = 8
)

// A ClientLimiter applies a Rate to each client, in a table of a fixed size. A newcomer takes the
// place of the client that has used least, and of one that is being refused only if all in its set are.
type ClientLimiter struct {
	Rate
	sets *[rateSets]rateSet
}

type rateSet struct {
	sync.Mutex
	refused [rateSetSize]bool
	keys    [rateSetSize]Key
	paidAt  [rateSetSize]time.Duration
}

// NewClientLimiter returns a ClientLimiter that knows no client yet.
func NewClientLimiter(rate Rate) *ClientLimiter { return &ClientLimiter{rate, new([rateSets]rateSet)} }

// Allow is as for a [Limiter].
func (l *ClientLimiter) Allow(client Key, now time.Duration) bool {
	if l == nil {
		return true
	}
	set := &l.sets[maphash.Comparable(seed, client)%rateSets]
	set.Lock()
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
