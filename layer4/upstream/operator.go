package upstream

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/internal/state"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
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
		if r.applySettings(m) {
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
	s.draining, m.currentWeight = draining, m.weight
	if set, ok := r.state.WeightOf(s.backend.name, s.place.Pool); ok && m.pool.traits.Weighted {
		m.currentWeight = set.Weight
	}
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

// membersIn returns those of one declared pool, or for "" all.
func (b *backend) membersIn(pool string) (members []*member) {
	b.eachMember(func(m *member) {
		if pool == "" || m.pool.place.Pool == pool {
			members = append(members, m)
		}
	})
	return members
}

// An Order is an operator's, for an upstream in one declared pool or in every pool.
type Order struct {
	Address string
	Pool    string
	For     time.Duration // zero until it is undone
}

// An Effect is how things stand after an [Order].
type Effect struct {
	Status
	// LastOf has the pools that now have no upstream to give a client.
	LastOf []Place `json:"last_of,omitempty"`
	// IgnoredBy has the pools whose policies take no weights.
	IgnoredBy []Place `json:"ignored_by,omitempty"`
}

// A Refusal is the error of an order that has changed nothing. With any other error, an order is in force but was not saved.
type Refusal struct {
	Text    string
	Unknown bool // it names an upstream or a pool that there is not
}

func (r *Refusal) Error() string { return r.Text }

func refuse(format string, args ...any) error { return &Refusal{Text: fmt.Sprintf(format, args...)} }

func unknown(format string, args ...any) error {
	return &Refusal{Text: "there is no " + fmt.Sprintf(format, args...), Unknown: true}
}

// Drain stops new connections to an upstream.
func (r *Registry) Drain(o Order) (Effect, error) {
	return r.carryOut(o, false, "is draining", func(t state.Target) error { return r.state.Drain(t, o.For) })
}

// Ready undoes Drain.
func (r *Registry) Ready(o Order) (Effect, error) {
	return r.carryOut(o, true, "is no longer draining", r.state.Ready)
}

// SetWeight overrides an upstream's weight.
func (r *Registry) SetWeight(o Order, weight int) (Effect, error) {
	if weight < 0 || weight > maxWeight {
		return Effect{}, refuse("the weight is %d; write a number from 1 to %d, or 0 for no new clients", weight, maxWeight)
	}
	var ignoredBy []Place
	effect, err := r.carryOut(o, false, fmt.Sprint("has weight ", weight), func(t state.Target) (err error) {
		ignoredBy, err = r.ignorersOfWeight(t)
		if err != nil {
			return err
		}
		return r.state.SetWeight(t, weight, o.For)
	})
	effect.IgnoredBy = ignoredBy
	return effect, err
}

// ResetWeight undoes SetWeight.
func (r *Registry) ResetWeight(o Order) (Effect, error) {
	return r.carryOut(o, true, "has its configured weight again", r.state.ResetWeight)
}

// ignorersOfWeight fails if all of the target's pools would ignore a weight.
func (r *Registry) ignorersOfWeight(t state.Target) (places []Place, err error) {
	r.lock.Lock()
	defer r.lock.Unlock()
	heeded := false
	for _, p := range r.poolsWith(t) {
		heeded = heeded || p.traits.Weighted
		if !p.traits.Weighted {
			places = append(places, p.place)
			err = refuse("%v has lb_policy %s, which takes no weights; use drain, or a policy such as weighted_round_robin",
				p.place, p.policyName)
		}
	}
	if heeded {
		return places, nil
	}
	return nil, err
}

// poolsWith returns the running pools that have the target, in order.
func (r *Registry) poolsWith(t state.Target) []*Pool {
	return slices.DeleteFunc(r.running(), func(p *Pool) bool {
		return t.Pool != "" && t.Pool != p.place.Pool || p.live.snapshot.Load().byAddress[t.Address] == nil
	})
}

// carryOut holds no lock during change, which may wait for a disk.
func (r *Registry) carryOut(o Order, undoes bool, news string, change func(state.Target) error) (Effect, error) {
	target, err := r.find(o, undoes)
	if err != nil {
		return Effect{}, err
	}
	before := r.overridesOf(target)
	err = change(target)
	if errors.Is(err, state.ErrEveryPool) {
		return Effect{}, refuse("%v", err)
	}
	if !slices.Equal(before, r.overridesOf(target)) {
		fields := []zap.Field{zap.String("upstream", target.Address)}
		if o.Pool != "" {
			fields = append(fields, zap.String("pool", o.Pool))
		}
		if o.For > 0 {
			fields = append(fields, zap.Duration("for", o.For))
		}
		layer4.Log().Info("upstream "+target.Address+" "+news, fields...)
	}

	r.lock.Lock()
	defer r.lock.Unlock()
	effect := Effect{Status: r.statusOf(target)}
	for _, p := range r.poolsWith(target) {
		if !undoes && !p.census[tcp].hasAny(working|1<<checking|1<<failing) {
			effect.LastOf = append(effect.LastOf, p.place)
		}
	}
	effect.LastOf = slices.Compact(effect.LastOf)
	return effect, err
}

// find returns what an order is for. One that undoes a setting may name an address that no pool has just now.
func (r *Registry) find(o Order, undoes bool) (state.Target, error) {
	target := state.Target{Address: o.Address, Pool: o.Pool}
	if parsed, err := parseTarget(o.Address); err == nil {
		target.Address = parsed.name
	}
	if r.usage(target).Listed || undoes && len(r.overridesOf(target)) > 0 {
		return target, nil
	}

	r.lock.Lock()
	defer r.lock.Unlock()
	if err := r.checkDeclared(o.Pool); err != nil {
		return target, err
	}
	var known []string
	for name, b := range r.backends {
		if len(b.membersIn(o.Pool)) > 0 {
			known = append(known, name)
		}
	}
	what := fmt.Sprintf("upstream %q", target.Address)
	if o.Pool != "" {
		what += " in pool " + o.Pool
	}
	if len(known) == 0 {
		return target, unknown("%s: the config has none with a fixed address", what)
	}
	return target, unknown("%s; %s", what, directive.Suggest(target.Address, known))
}

// checkDeclared is called with the lock.
func (r *Registry) checkDeclared(pool string) error {
	switch {
	case pool == "" || r.declared[pool] != nil:
		return nil
	case len(r.declared) == 0:
		return unknown("pool %q: the config declares none; leave the pool out", pool)
	}
	return unknown("pool %q; %s", pool, directive.Suggest(pool, slices.Collect(maps.Keys(r.declared))))
}
