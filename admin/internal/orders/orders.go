// Package orders carries out an operator's drains and weights.
package orders

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/internal/root"
	"github.com/caddy-ioloop/ioloop/internal/state"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
	"github.com/caddy-ioloop/ioloop/layer4/upstream"
	"github.com/caddy-ioloop/ioloop/layer4/upstream/pool"
)

// An Order is for an upstream in one declared pool, or in every pool.
type Order struct {
	Address string
	Pool    string
	For     time.Duration // zero until it is undone
}

// An Effect is how things stand after an [Order].
type Effect struct {
	pool.Status
	// LastOf has the pools that now have no upstream to give a client.
	LastOf []pool.Place `json:"last_of,omitempty"`
	// IgnoredBy has the pools whose policies take no weights.
	IgnoredBy []pool.Place `json:"ignored_by,omitempty"`
}

// A RefusalError is the error of an order that has changed nothing. With any other error, an order is in force but was not saved.
type RefusalError struct {
	Text    string
	Unknown bool // it names an upstream or a pool that there is not
}

func (r *RefusalError) Error() string { return r.Text }

func refuse(format string, args ...any) error {
	return &RefusalError{Text: fmt.Sprintf(format, args...)}
}

func unknown(format string, args ...any) error {
	return &RefusalError{Text: "there is no " + fmt.Sprintf(format, args...), Unknown: true}
}

// A Desk takes the orders for one process.
type Desk struct {
	pools *pool.Registry
	state *state.State
}

// Of returns a process's Desk.
func Of(r *root.Root) Desk { return Desk{pool.Of(r), state.Of(r)} }

// Drain stops new connections to an upstream.
func (d Desk) Drain(o Order) (Effect, error) {
	return d.carryOut(o, false, "is draining", func(t state.Target) error { return d.state.Drain(t, o.For) })
}

// Ready undoes Drain.
func (d Desk) Ready(o Order) (Effect, error) {
	return d.carryOut(o, true, "is no longer draining", d.state.Ready)
}

// SetWeight overrides an upstream's weight. It refuses one that all of the upstream's pools would ignore.
func (d Desk) SetWeight(o Order, weight int) (Effect, error) {
	if weight < 0 || weight > upstream.MaxWeight {
		return Effect{}, refuse("the weight is %d; write a number from 1 to %d, or 0 for no new clients", weight, upstream.MaxWeight)
	}
	var ignoredBy []pool.Place
	effect, err := d.carryOut(o, false, fmt.Sprint("has weight ", weight), func(t state.Target) error {
		pools := d.pools.Holders(t)
		for _, p := range pools {
			if !p.Weighted {
				ignoredBy = append(ignoredBy, p.Place)
			}
		}
		if len(pools) > 0 && len(ignoredBy) == len(pools) {
			return refuse("%v has lb_policy %s, which takes no weights; use drain, or a policy such as weighted_round_robin", pools[0].Place, pools[0].Policy)
		}
		return d.state.SetWeight(t, weight, o.For)
	})
	effect.IgnoredBy = ignoredBy
	return effect, err
}

// ResetWeight undoes SetWeight.
func (d Desk) ResetWeight(o Order) (Effect, error) {
	return d.carryOut(o, true, "has its configured weight again", d.state.ResetWeight)
}

// carryOut lets an order that undoes a setting name an address that no pool has just now.
func (d Desk) carryOut(o Order, undoes bool, news string, change func(state.Target) error) (Effect, error) {
	target := state.Target{Address: o.Address, Pool: o.Pool}
	if name, err := upstream.CanonicalAddress(o.Address); err == nil {
		target.Address = name
	}
	before := d.pools.StatusOf(target.Address, target.Pool)
	if before.Removed && (!undoes || len(before.Overrides) == 0) {
		return Effect{}, d.notFound(target)
	}
	err := change(target)
	if errors.Is(err, state.ErrEveryPool) {
		return Effect{}, refuse("%v", err)
	}

	effect := Effect{Status: d.pools.StatusOf(target.Address, target.Pool)}
	if !slices.Equal(before.Overrides, effect.Overrides) {
		layer4.Log().Info("upstream "+target.Address+" "+news, o.logFields(target)...)
	}
	for _, p := range d.pools.Holders(target) {
		if !undoes && p.Exhausted {
			effect.LastOf = append(effect.LastOf, p.Place)
		}
	}
	effect.LastOf = slices.Compact(effect.LastOf)
	return effect, err
}

func (o Order) logFields(target state.Target) []zap.Field {
	fields := []zap.Field{zap.String("upstream", target.Address)}
	if o.Pool != "" {
		fields = append(fields, zap.String("pool", o.Pool))
	}
	if o.For > 0 {
		fields = append(fields, zap.Duration("for", o.For))
	}
	return fields
}

func (d Desk) notFound(t state.Target) error {
	if err := d.CheckPool(t.Pool); err != nil {
		return err
	}
	var known []string
	for _, u := range d.pools.UpstreamsIn(t.Pool) {
		if !u.Removed {
			known = append(known, u.Address)
		}
	}
	what := fmt.Sprintf("upstream %q", t.Address)
	if t.Pool != "" {
		what += " in pool " + t.Pool
	}
	if len(known) == 0 {
		return unknown("%s: the config has none with a fixed address", what)
	}
	return unknown("%s; %s", what, directive.Suggest(t.Address, known))
}

// CheckPool refuses a name, unless it is empty or a declared pool's.
func (d Desk) CheckPool(name string) error {
	if _, known := d.pools.Available(name); known || name == "" {
		return nil
	}
	var names []string
	for _, p := range d.pools.Pools() {
		if p.Pool != "" {
			names = append(names, p.Pool)
		}
	}
	if len(names) == 0 {
		return unknown("pool %q: the config declares none; leave the pool out", name)
	}
	return unknown("pool %q; %s", name, directive.Suggest(name, names))
}
