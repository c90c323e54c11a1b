package upstream

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/caddy-ioloop/ioloop/internal/clock"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
)

// Health is whether an upstream works, as far as is known.
type Health string

// An upstream has one of these.
const (
	Up       Health = "up"
	Failing  Health = "failing"  // clients or probes could not use it, and it is tried last
	Checking Health = "checking" // its first active check has not ended, and it gets nothing yet
	Down     Health = "down"     // an active check says so, and it gets nothing from that check's routes
)

var bestFirst = []Health{Up, Failing, Checking, Down}

// Status is what is known about an upstream's address.
type Status struct {
	Address     string    `json:"address"`
	State       Health    `json:"state"`
	Since       time.Time `json:"since"`
	Reason      string    `json:"reason,omitempty"` // why it is not up
	Connections int       `json:"connections"`
	Draining    bool      `json:"draining"`
	Removed     bool      `json:"removed,omitempty"` // no pool has it, and it is listed for its connections
}

// PoolStatus is what one handler knows about its upstreams.
type PoolStatus struct {
	Place
	Available int           `json:"available"` // upstreams that are up and may have new clients
	Waiting   int           `json:"waiting"`   // clients
	Reason    string        `json:"reason,omitempty"`
	Upstreams []EntryStatus `json:"upstreams"`
}

// EntryStatus is an upstream's status in one pool.
type EntryStatus struct {
	Status
	Weight         int  `json:"weight"`
	Backup         bool `json:"backup"`
	MaxConnections int  `json:"max_connections,omitempty"`

	// These are the address's, in all pools. Bytes are counted as each connection closes.
	Closed     int64 `json:"closed"`
	BytesIn    int64 `json:"bytes_in"`
	BytesOut   int64 `json:"bytes_out"`
	DialErrors int64 `json:"dial_errors"`
}

// Upstreams returns, in order, the addresses that the running config has or that still have connections.
// Of one that is checked in several ways it gives the best verdict. It must not be called from a loop.
func Upstreams() []Status {
	registry.Lock()
	defer registry.Unlock()
	all := make([]Status, 0, len(registry.byName))
	for _, m := range registry.byName {
		all = append(all, m.status())
	}
	slices.SortFunc(all, func(a, b Status) int { return cmp.Compare(a.Address, b.Address) })
	return all
}

// status leaves out the routes that do not check the member, if any does: they know less.
func (m *member) status() Status {
	var best *Status
	for _, e := range m.entries {
		if e.monitor != nil || len(m.monitors) == 0 {
			if s := e.status(); best == nil || isBetter(s, *best, len(m.monitors) > 0) {
				best = &s
			}
		}
	}
	if best == nil {
		removed := (&entry{member: m}).status()
		removed.Removed = true
		return removed
	}
	return *best
}

// isBetter prefers bad news without checks, where a route that says up may only have had no client.
func isBetter(s, than Status, checked bool) bool {
	order := cmp.Compare(slices.Index(bestFirst, s.State), slices.Index(bestFirst, than.State))
	return checked && order < 0 || !checked && order > 0
}

func (e *entry) status() Status {
	m := e.member
	s := Status{Address: m.name, State: Up, Connections: int(m.open.Load()), Draining: m.draining.Load()}
	since, why := m.created, error(nil)
	if e.passive != nil {
		since = max(since, time.Duration(e.passive.upAt.Load()))
		if failing := e.passive.outage.Load(); failing != nil {
			s.State, since, why = Failing, failing.since, failing.why
		}
	}
	if e.monitor != nil {
		if v := e.monitor.verdict.Load(); v.health != Up {
			s.State, since, why = v.health, v.since, v.why
		} else if s.State == Up {
			since = max(since, v.since)
		}
	}
	if s.Since = clock.Time(since); why != nil {
		s.Reason = why.Error()
	}
	return s
}

// Pools returns the running config's pools, in order. It must not be called from a loop.
func Pools() []PoolStatus {
	registry.Lock()
	defer registry.Unlock()
	all := []PoolStatus{}
	for p, state := range registry.pools {
		if state == running {
			all = append(all, p.status())
		}
	}
	for p, state := range registry.pools {
		if i := slices.IndexFunc(all, func(s PoolStatus) bool { return state == leaving && s.Place == p.Place }); i >= 0 {
			all[i].Waiting += p.queue.waiting()
		}
	}
	slices.SortFunc(all, func(a, b PoolStatus) int { return a.compare(b.Place) })
	return all
}

func (p Place) compare(other Place) int {
	return cmp.Or(cmp.Compare(p.Server, other.Server), cmp.Compare(len(p.Route), len(other.Route)), cmp.Compare(p.Route, other.Route))
}

func (p *Pool) status() PoolStatus {
	s := PoolStatus{Place: p.Place, Waiting: p.queue.waiting(), Upstreams: []EntryStatus{}}
	if err := p.sourceError(); err != nil {
		s.Reason = err.Error()
	}
	entries, lowest := p.snapshot.Load().entries, backupPriority
	for _, e := range entries {
		lowest = min(lowest, e.priority)
	}
	for _, e := range entries {
		if e.available() {
			s.Available++
		}
		stats := e.member.stats
		status := EntryStatus{
			Status: e.status(), Weight: e.weight, Backup: e.Backup || e.priority > lowest, MaxConnections: e.limit,
			BytesIn: stats.bytesIn.Load(), BytesOut: stats.bytesOut.Load(), DialErrors: stats.dialErrors.Load(),
		}
		for cause := range stats.closes {
			status.Closed += stats.closes[cause].Load()
		}
		s.Upstreams = append(s.Upstreams, status)
	}
	return s
}

// A Drain is the outcome of [SetDraining].
type Drain struct {
	Status
	// LastOf has the pools that now have no upstream to give a client.
	LastOf []Place `json:"last_of,omitempty"`
}

// SetDraining stops or resumes new connections to an address, for as long as a pool has it.
// It fails only if there is no such upstream. It must not be called from a loop.
func SetDraining(address string, draining bool) (Drain, error) {
	registry.Lock()
	defer registry.Unlock()
	m, err := registry.find(address)
	if err != nil {
		return Drain{}, err
	}
	if m.draining.Swap(draining) != draining {
		change := " is draining"
		if !draining {
			change = " is no longer draining"
			m.readyAt.Store(int64(now()))
		}
		layer4.Log().Info("upstream "+m.name+change, m.logField())
	}
	drain := Drain{Status: m.status()}
	for _, e := range m.entries {
		p := e.pool
		p.changed()
		usable := func(e *entry) bool { return e.rank() != unusableRank }
		if draining && registry.pools[p] == running && !slices.ContainsFunc(p.snapshot.Load().entries, usable) {
			drain.LastOf = append(drain.LastOf, p.Place)
		}
	}
	slices.SortFunc(drain.LastOf, Place.compare)
	drain.LastOf = slices.Compact(drain.LastOf)
	return drain, nil
}

func (r *members) find(address string) (*member, error) {
	if parsed, err := parseTarget(address); err == nil {
		address = parsed.name
	}
	if m := r.byName[address]; m != nil && len(m.entries) > 0 {
		return m, nil
	}
	var known []string
	for name, m := range r.byName {
		if len(m.entries) > 0 {
			known = append(known, name)
		}
	}
	if len(known) == 0 {
		return nil, fmt.Errorf("there is no upstream %q: the config has none with a fixed address", address)
	}
	return nil, fmt.Errorf("there is no upstream %q; %s", address, directive.Suggest(address, known))
}
