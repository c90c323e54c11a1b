package pool

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/caddy-ioloop/ioloop/internal/clock"
	"github.com/caddy-ioloop/ioloop/internal/state"
	"github.com/caddy-ioloop/ioloop/layer4/upstream/internal/health"
)

// Health is whether an upstream works, as far as is known.
type Health string

// An upstream has one of these.
const (
	Up       Health = "up"
	Failing  Health = "failing"  // clients could not use it, and it is tried last
	Checking Health = "checking" // its first active check has not ended, and it gets nothing yet
	Down     Health = "down"     // an active check says so, and it gets nothing from that check's pools
)

func (h Health) compare(other Health) int {
	bestFirst := []Health{Up, Failing, Checking, Down}
	return cmp.Compare(slices.Index(bestFirst, h), slices.Index(bestFirst, other))
}

// Status is what is known about an upstream's address.
type Status struct {
	Address     string     `json:"address"`
	State       Health     `json:"state"`
	Since       time.Time  `json:"since"`
	Reason      string     `json:"reason,omitempty"` // why it is not up
	Connections int        `json:"connections"`      // with those of old processes
	Draining    bool       `json:"draining"`
	Removed     bool       `json:"removed,omitempty"` // no pool has it, and it is listed for its connections or overrides
	Overrides   []Override `json:"overrides,omitempty"`
}

// An Override is a drain or a weight that an operator has set.
type Override struct {
	Pool   string    `json:"pool,omitempty"` // empty for every pool
	Drain  bool      `json:"drain"`
	Weight int       `json:"weight"` // unless it is a drain
	Since  time.Time `json:"since"`
	Until  time.Time `json:"until,omitzero"`
}

// An Overview is what one pool knows about its upstreams.
type Overview struct {
	Place
	UsedBy     []Place        `json:"used_by,omitempty"` // of a declared pool
	Policy     string         `json:"policy"`
	Weighted   bool           `json:"weighted"`  // the policy looks at weights
	Available  int            `json:"available"` // upstreams that are up and may have new clients
	Waiting    int            `json:"waiting"`   // clients
	StickyKeys int            `json:"sticky_keys,omitempty"`
	Reason     string         `json:"reason,omitempty"`
	Upstreams  []MemberStatus `json:"upstreams"`
}

// MemberStatus is an upstream's status in one pool.
type MemberStatus struct {
	Status
	Weight         int  `json:"weight"` // that is in force
	Backup         bool `json:"backup"`
	MaxConnections int  `json:"max_connections,omitempty"`
	Placeholder    bool `json:"placeholder,omitempty"` // clients choose a part of its address, and it is not checked

	// These are the address's, in all pools. Bytes are counted as each connection closes.
	Closed     int64 `json:"closed"`
	BytesIn    int64 `json:"bytes_in"`
	BytesOut   int64 `json:"bytes_out"`
	DialErrors int64 `json:"dial_errors"`
}

// Upstreams returns, in order, the addresses that the running config has, or that still have connections or overrides.
// Of one that is checked in several ways it gives the best verdict.
func (r *Registry) Upstreams() []Status { return r.UpstreamsIn("") }

// UpstreamsIn is Upstreams for one declared pool.
func (r *Registry) UpstreamsIn(pool string) []Status {
	r.lock.Lock()
	defer r.lock.Unlock()
	overrides, addresses := r.overrides(), map[string]bool{}
	for address, b := range r.backends {
		addresses[address] = b.connections(pool) > 0 || slices.ContainsFunc(b.membersIn(pool), func(m *member) bool { return !m.pool.Replaced() })
	}
	for address, set := range overrides {
		addresses[address] = addresses[address] || len(applying(set, pool)) > 0
	}
	all := []Status{}
	for _, address := range slices.Sorted(maps.Keys(addresses)) {
		if addresses[address] {
			all = append(all, r.statusWith(state.Target{Address: address, Pool: pool}, overrides[address]))
		}
	}
	return all
}

// overrides returns them by address.
func (r *Registry) overrides() map[string][]Override {
	all := map[string][]Override{}
	for _, set := range r.state.Drains() {
		all[set.Address] = append(all[set.Address], Override{Pool: set.Pool, Drain: true, Since: set.Since, Until: set.Until})
	}
	for _, set := range r.state.Weights() {
		all[set.Address] = append(all[set.Address], Override{Pool: set.Pool, Weight: set.Weight, Since: set.Since, Until: set.Until})
	}
	return all
}

// applying returns those that apply in one declared pool, or for "" all.
func applying(all []Override, pool string) []Override {
	return slices.DeleteFunc(slices.Clone(all), func(o Override) bool { return pool != "" && o.Pool != "" && o.Pool != pool })
}

// StatusOf returns one of what UpstreamsIn would. An address that is unknown is Removed.
func (r *Registry) StatusOf(address, pool string) Status {
	r.lock.Lock()
	defer r.lock.Unlock()
	return r.statusWith(state.Target{Address: address, Pool: pool}, r.overrides()[address])
}

// statusWith leaves out the pools that do not check the address, if any does: they know less.
// Without checks it prefers bad news, since a pool that says up may only have had no client.
func (r *Registry) statusWith(t state.Target, overrides []Override) Status {
	s := Status{State: Up, Removed: true}
	if b := r.backends[t.Address]; b != nil {
		members := slices.DeleteFunc(b.membersIn(t.Pool), func(m *member) bool { return m.pool.Replaced() })
		checked := slices.ContainsFunc(members, func(m *member) bool { return m.Checked() })
		s.Since = clock.Time(b.created)
		for _, m := range members {
			for _, n := range m.pool.servedNetworks() {
				own := m.status(n)
				order := own.State.compare(s.State)
				if checked == m.Checked() && (s.Removed || checked && order < 0 || !checked && order > 0) {
					s = own
				}
			}
		}
		s.Connections = b.connections(t.Pool)
	} else if len(overrides) > 0 {
		s.Since = overrides[0].Since
	}
	s.Address, s.Overrides = t.Address, applying(overrides, t.Pool)
	_, s.Draining = r.state.DrainOf(t.Address, t.Pool)
	return s
}

func (m *member) status(n network) Status {
	s := Status{Address: m.Address.Name, State: Up, Connections: int(m.count.open.Load()), Draining: m.condition().has(isDraining)}
	verdict, outage := m.health.Verdict(), m.health.Outage(n)
	since, why := max(m.health.UpAt(), cmp.Or(verdict.Since, m.seat.backend.created)), error(nil)
	switch {
	case verdict.State == health.Down:
		s.State, since, why = Down, verdict.Since, verdict.Why
	case verdict.State == health.Checking:
		s.State, since = Checking, verdict.Since
	case m.standing() == isDown:
		s.State, why = Down, errRivalPrimary
	case outage != nil:
		s.State, since, why = Failing, outage.Since, outage.Why
	}
	s.Since = clock.Time(since)
	if why != nil {
		s.Reason = why.Error()
	}
	return s
}

// Pools returns the running config's pools: the declared ones by name, and then the others by server and route.
// A handler's own pool that has both TCP and UDP clients comes twice, and a declared one has the worse of the two.
func (r *Registry) Pools() []Overview {
	r.lock.Lock()
	defer r.lock.Unlock()
	all, overrides := []Overview{}, r.overrides()
	for _, p := range r.running() {
		networks := p.servedNetworks()
		if p.place.Pool != "" {
			all = append(all, p.status(networks, overrides))
			continue
		}
		for _, n := range networks {
			all = append(all, p.status([]network{n}, overrides))
		}
	}
	return all
}

// Available returns how many upstreams of a declared pool may have new clients, and whether the running config has that pool.
func (r *Registry) Available(name string) (n int, known bool) {
	r.lock.Lock()
	defer r.lock.Unlock()
	for _, p := range r.pools[Place{Pool: name}] {
		if !p.Replaced() {
			return p.available(p.servedNetworks()), true
		}
	}
	return 0, false
}

func (p *Pool) available(networks []network) int {
	first, last := networks[0], networks[len(networks)-1]
	return int(min(p.census[first][available].Load(), p.census[last][available].Load()))
}

func (p *Pool) status(networks []network, overrides map[string][]Override) Overview {
	s := Overview{Place: p.placeFor(networks[0]), UsedBy: p.users, Policy: p.plan.PolicyName, Weighted: p.plan.Traits.Weighted, Available: p.available(networks)}
	if err := p.sourceError(); err != nil {
		s.Reason = err.Error()
	}
	if p.config.Sticky != nil {
		s.StickyKeys = p.live.sticky.Len()
	}
	for _, other := range p.registry.pools[p.place] { // a replaced pool's clients are still this route's
		if s.Place == p.place && (other == p || other.Replaced()) {
			s.Waiting += other.live.queue.Len()
		}
	}
	snap := p.live.snapshot.Load()
	s.Upstreams = make([]MemberStatus, 0, len(snap.members))
	for _, m := range snap.members {
		stats := m.seat.backend.stats
		status := MemberStatus{
			Status: m.status(networks[0]), Weight: m.currentWeight, Backup: m.Backup || m.Priority > snap.best, MaxConnections: m.Limit,
			Placeholder: m.HasPlaceholder() && !m.Checked(),
			BytesIn:     stats.BytesIn.Load(), BytesOut: stats.BytesOut.Load(), DialErrors: stats.DialErrors.Load(),
		}
		if status.State == Up {
			status.Status = m.status(networks[len(networks)-1])
		}
		for _, o := range overrides[m.Address.Name] {
			if (o.Pool == "" || o.Pool == p.place.Pool) && (o.Drain || p.plan.Traits.Weighted) {
				status.Overrides = append(status.Overrides, o)
			}
		}
		for cause := range stats.Closes {
			status.Closed += stats.Closes[cause].Load()
		}
		s.Waiting += m.count.queue.Len()
		s.Upstreams = append(s.Upstreams, status)
	}
	return s
}
