package pool

import (
	"github.com/caddy-ioloop/ioloop/internal/state"
)

// settingsChanged is called when an address's drain or weight begins, changes or ends.
func (r *Registry) settingsChanged(address string) {
	r.lock.Lock()
	defer r.lock.Unlock()
	b := r.backends[address]
	if b == nil {
		return
	}
	reweighed := map[*Pool]bool{}
	b.eachMember(func(m *member) {
		changed := r.applySettings(m)
		if changed {
			reweighed[m.pool] = true
		}
	})
	for p := range reweighed {
		p.publish()
		p.changed(true)
	}
}

// applySettings reports whether the member's weight has changed. Call it with both locks.
func (r *Registry) applySettings(m *member) bool {
	s, before := m.seat, m.currentWeight
	_, draining := r.state.DrainOf(s.backend.name, s.place.Pool)
	if s.draining && !draining {
		s.readyAt = now()
	}
	s.draining, m.currentWeight = draining, m.Weight
	if set, ok := r.state.WeightOf(s.backend.name, s.place.Pool); ok && m.pool.plan.Traits.Weighted {
		m.currentWeight = set.Weight
	}
	s.away = s.away || m.currentWeight == 0
	m.refresh()
	return m.currentWeight != before
}

func (r *Registry) usage(target state.Target) state.Usage {
	r.lock.Lock()
	defer r.lock.Unlock()
	b := r.backends[target.Address]
	if b == nil {
		return state.Usage{}
	}
	return state.Usage{Listed: len(b.membersIn(target.Pool)) > 0, Connections: b.connections(target.Pool)}
}

// A Holder is one of the running config's pools that has some address.
type Holder struct {
	Place
	Policy    string
	Weighted  bool
	Exhausted bool // each of its upstreams is down or draining, or has weight 0
}

// Holders returns, in order, the pools that an order for a target applies to.
func (r *Registry) Holders(target state.Target) (all []Holder) {
	r.lock.Lock()
	defer r.lock.Unlock()
	for _, p := range r.running() {
		if p.live.snapshot.Load().byAddress[target.Address] != nil && (target.Pool == "" || target.Pool == p.place.Pool) {
			all = append(all, Holder{p.place, p.plan.PolicyName, p.plan.Traits.Weighted, !p.census[tcp].hasAny(usable)})
		}
	}
	return all
}

// membersIn returns those of one declared pool, or for "" all.
func (b *backend) membersIn(pool string) (members []*member) {
	b.eachMember(func(m *member) {
		if pool == "" || m.pool.place.Pool == pool {
			members = append(members, m)
		}
	})
	return members
}
