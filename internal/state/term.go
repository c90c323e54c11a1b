package state

import (
	"cmp"
	"time"
)

// A term is when a setting began and when it ends, in Unix nanoseconds.
//
// Of two terms for one thing, the later wins, in whichever order they arrive. So undoing is a term too, and a
// term that has ended is remembered for a while: otherwise an older one, from another instance, would come back.
type term struct{ since, until int64 }

// Values of until that are not times.
const (
	forever = 0
	undone  = -1
)

// endedKept is how long a term is remembered after its end.
const endedKept = 24 * time.Hour

// next returns a term that wins over t, even if t came from a clock that is ahead. A length of 0 has no end.
func (t term) next(now time.Time, length time.Duration) term {
	next := term{since: max(now.UnixNano(), t.since+1)}
	if length > 0 {
		next.until = now.Add(min(length, longest)).UnixNano()
	}
	return next
}

// longest keeps an end within the years that Unix nanoseconds can hold.
const longest = 100 * 365 * 24 * time.Hour

// undo returns a term that ends t.
func (t term) undo(now time.Time) term { return term{t.next(now, 0).since, undone} }

func (t term) compare(other term) int {
	return cmp.Or(cmp.Compare(t.since, other.since), cmp.Compare(t.until, other.until))
}

func (t term) inForce(now time.Time) bool { return t.until == forever || t.until > now.UnixNano() }

func (t term) forgotten(now time.Time) bool {
	return t.until != forever && max(t.since, t.until) < now.Add(-endedKept).UnixNano()
}

// times returns a zero until for no end.
func (t term) times() (since, until time.Time) {
	if t.until > 0 {
		until = time.Unix(0, t.until)
	}
	return time.Unix(0, t.since), until
}
