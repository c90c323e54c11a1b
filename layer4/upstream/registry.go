package upstream

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
)

// registry holds the state of every fixed address that is in use. No loop ever takes its lock.
var registry = members{byName: map[string]*member{}, pools: map[*Pool]bool{}}

type members struct {
	sync.Mutex
	byName map[string]*member
	pools  map[*Pool]bool // that have joined
}

// join comes before the previous config's pools leave, so what both use is never without a user.
func (r *members) join(p *Pool) {
	r.Lock()
	defer r.Unlock()
	r.pools[p] = true
	for _, u := range p.entries {
		if u.template != nil {
			u.member = newMember(dynamicLabel) // only to count this config's connections
			continue
		}
		s := r.byName[u.target.name]
		if s == nil {
			s = newMember(u.target.name)
			r.byName[s.name] = s
		}
		s.users++
		s.failuresKept.Store(max(s.failuresKept.Load(), int64(p.HealthChecks.Passive.MaxFails)))
		u.member = s
		if p.HealthChecks.Active != nil {
			u.monitor = s.watch(u)
		}
	}
}

// leave may be called for a pool that never joined.
func (r *members) leave(p *Pool) {
	r.Lock()
	defer r.Unlock()
	if !r.pools[p] {
		return
	}
	delete(r.pools, p)
	for _, u := range p.entries {
		if u.template != nil {
			continue
		}
		if u.monitor != nil {
			u.member.unwatch(u.monitor)
		}
		if u.member.users--; u.member.users == 0 {
			u.member.draining.Store(false)
			r.forgetWhenUnused(u.member)
		}
	}
}

// forgetRetry is how often an address that no config names is looked at, while it still has connections.
const forgetRetry = time.Second

func (r *members) forgetWhenUnused(s *member) {
	switch {
	case s.users > 0 || r.byName[s.name] != s:
	case s.open.Load() == 0:
		delete(r.byName, s.name)
		dialSeconds.DeleteLabelValues(s.name)
		dialErrors.DeleteLabelValues(s.name)
	case s.forgetTimer != nil:
		s.forgetTimer.Reset(forgetRetry)
	default:
		s.forgetTimer = time.AfterFunc(forgetRetry, func() {
			r.Lock()
			defer r.Unlock()
			r.forgetWhenUnused(s)
		})
	}
}

// Health is whether an upstream works, as far as is known.
type Health string

// An upstream has one of these.
const (
	Up      Health = "up"
	Failing Health = "failing" // it has remembered failures, and is tried last
	Down    Health = "down"    // an active check says so, and it gets nothing from that check's routes
)

// Status is what is known about an upstream's address.
type Status struct {
	Address     string    `json:"address"`
	State       Health    `json:"state"`
	Since       time.Time `json:"since"`
	Reason      string    `json:"reason,omitempty"` // why it is not up
	Connections int       `json:"connections"`
	Draining    bool      `json:"draining"`
}

// Upstreams returns, in order, the fixed addresses that the running config names or that still have connections.
// It must not be called from a loop.
func Upstreams() []Status {
	registry.Lock()
	defer registry.Unlock()
	all := make([]Status, 0, len(registry.byName))
	for _, s := range registry.byName {
		all = append(all, s.status())
	}
	slices.SortFunc(all, func(a, b Status) int { return strings.Compare(a.Address, b.Address) })
	return all
}

func (s *member) status() Status {
	status := Status{Address: s.name, State: Up, Connections: int(s.open.Load()), Draining: s.draining.Load()}
	since := time.Duration(s.upSince.Load())
	if f := s.failures.Load(); f != nil && now() < f.until {
		status.State, status.Reason, since = Failing, f.outage.why.Error(), f.outage.since
	} else if f != nil {
		since = max(since, f.until)
	}
	for _, m := range s.monitors {
		if down := m.outage.Load(); down != nil {
			status.State, status.Reason, since = Down, down.why.Error(), down.since
		}
	}
	status.Since = epoch.Add(since)
	return status
}

// SetDraining stops or resumes new connections to an address, for as long as configs go on naming it.
// It fails only if the running config has no such upstream. It must not be called from a loop.
func SetDraining(address string, draining bool) (Status, error) {
	registry.Lock()
	defer registry.Unlock()
	if parsed, err := parseTarget(address); err == nil {
		address = parsed.name
	}
	s := registry.byName[address]
	if s == nil || s.users == 0 {
		known := slices.Collect(maps.Keys(registry.byName))
		known = slices.DeleteFunc(known, func(name string) bool { return registry.byName[name].users == 0 })
		if len(known) == 0 {
			return Status{}, fmt.Errorf("there is no upstream %q: the config has none with a fixed address", address)
		}
		return Status{}, fmt.Errorf("there is no upstream %q; %s", address, directive.Suggest(address, known))
	}
	if s.draining.Swap(draining) != draining {
		change := " is no longer draining"
		if draining {
			change = " is draining"
		}
		layer4.Log().Info("upstream "+s.name+change, s.logField())
	}
	return s.status(), nil
}
