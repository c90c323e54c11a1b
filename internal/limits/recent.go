package limits

import (
	"hash/maphash"
	"math"
	"time"
)

const (
	// RecentStep is how finely a Recent tells time. It remembers the current step and the six before.
	RecentStep  = 10 * time.Second
	recentSteps = 7

	// A Recent starts small, because a loop has one, and doubles up to 4,096 clients in 544 KiB.
	recentSetSize = 4
	maxRecentSets = 1024

	// bytesPerConnection weighs traffic against connections, in choosing whom to forget.
	bytesPerConnection = 64 << 10
)

// Use is what a client has done.
type Use struct {
	Connections, Refused int64 // those refused are among the connections
	Bytes                int64
}

// Add adds other to u.
func (u *Use) Add(other Use) {
	u.Connections += other.Connections
	u.Refused += other.Refused
	u.Bytes += other.Bytes
}

// A Visitor is a client at one server.
type Visitor struct {
	Key
	Server *string // its name
}

// A Recent remembers what the heaviest clients of one loop did in the last minute. When it
// is full, a newcomer takes the place of the lightest of a few. Its zero value is ready.
type Recent struct {
	entries []recentEntry
	step    int64 // the latest
}

type recentEntry struct {
	client               Visitor
	step                 int64 // up to which it has been advanced
	connections, refused [recentSteps]uint32
	bytes                [recentSteps]int64
}

// Add notes a client's use at some time, which may be past.
func (r *Recent) Add(client Visitor, at time.Duration, use Use) {
	step := int64(at / RecentStep)
	r.step = max(r.step, step)
	if client.Key == 0 || step <= r.step-recentSteps {
		return
	}
	e, i := r.find(client, r.step), step%recentSteps
	e.connections[i] += uint32(use.Connections)
	e.refused[i] += uint32(use.Refused)
	e.bytes[i] += use.Bytes
}

// Each yields the clients that it remembers.
func (r *Recent) Each(now time.Duration, yield func(Visitor, Use)) {
	r.step = max(r.step, int64(now/RecentStep))
	for i := range r.entries {
		if use := r.entries[i].total(r.step); use != (Use{}) {
			yield(r.entries[i].client, use)
		}
	}
}

// Trim frees the table if it remembers nobody, and reports whether it does.
func (r *Recent) Trim(now time.Duration) (remembers bool) {
	r.Each(now, func(Visitor, Use) { remembers = true })
	if !remembers {
		r.entries = nil
	}
	return remembers
}

func (r *Recent) setOf(client Visitor) []recentEntry {
	if r.entries == nil {
		r.entries = make([]recentEntry, recentSetSize)
	}
	first := int(maphash.Comparable(seed, client)%uint64(len(r.entries)/recentSetSize)) * recentSetSize
	return r.entries[first : first+recentSetSize]
}

// find returns the client's entry, brought up to step.
func (r *Recent) find(client Visitor, step int64) *recentEntry {
	set := r.setOf(client)
	for i := range set {
		if set[i].client == client {
			set[i].advance(step)
			return &set[i]
		}
	}
	lightest, least := &set[0], int64(math.MaxInt64)
	for i := range set {
		use := set[i].total(step)
		if weight := use.Connections*bytesPerConnection + use.Bytes; weight < least {
			lightest, least = &set[i], weight
		}
	}
	if least > 0 && len(r.entries) < maxRecentSets*recentSetSize {
		r.grow(step)
		return r.find(client, step)
	}
	*lightest = recentEntry{client: client, step: step}
	return lightest
}

// grow splits each set in two, so every entry finds room.
func (r *Recent) grow(step int64) {
	old := r.entries
	r.entries = make([]recentEntry, 2*len(old))
	for _, e := range old {
		if e.total(step) != (Use{}) {
			*r.find(e.client, step) = e
		}
	}
}

// advance forgets the steps that are more than a minute before step.
func (e *recentEntry) advance(step int64) {
	for passed := max(e.step, step-recentSteps) + 1; passed <= step; passed++ {
		i := passed % recentSteps
		e.connections[i], e.refused[i], e.bytes[i] = 0, 0, 0
	}
	e.step = step
}

func (e *recentEntry) total(step int64) (use Use) {
	e.advance(step)
	for i := range recentSteps {
		use.Add(Use{int64(e.connections[i]), int64(e.refused[i]), e.bytes[i]})
	}
	return use
}
