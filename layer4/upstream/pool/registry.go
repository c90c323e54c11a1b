package pool

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/caddy-ioloop/ioloop/internal/handover"
	"github.com/caddy-ioloop/ioloop/internal/names"
	"github.com/caddy-ioloop/ioloop/internal/resolve"
	"github.com/caddy-ioloop/ioloop/internal/root"
	"github.com/caddy-ioloop/ioloop/internal/state"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/upstream"
	"github.com/caddy-ioloop/ioloop/layer4/upstream/internal/health"
	"github.com/caddy-ioloop/ioloop/layer4/upstream/internal/metrics"
	"github.com/caddy-ioloop/ioloop/layer4/upstream/internal/sticky"
)

// sweepInterval is how often a pool or an address that no config has is looked at, while it is still in use.
const sweepInterval = time.Second

// A Registry holds a process's pools, and every address that is in use. No loop may call its methods.
type Registry struct {
	state    *state.State
	names    *names.Cache
	lab      *health.Lab
	metrics  *metrics.Table
	exchange *handover.Exchange
	cutOrder handover.Message[cut, bool]

	lock      sync.Mutex
	pools     map[Place][]*Pool // that have started and not stopped, the oldest first
	declared  map[string]*livePool
	backends  map[string]*backend
	inherited inheritance

	// What no config has, until nobody uses it.
	idlePools    map[*livePool]bool
	idleBackends map[*backend]bool
	sweeper      *time.Timer
}

// Of returns a process's Registry.
func Of(r *root.Root) *Registry { return root.Get(r, newRegistry) }

func newRegistry(process *root.Root) *Registry {
	r := &Registry{
		state: state.Of(process), names: names.Of(process), lab: health.NewLab(layer4.Log()), metrics: metrics.NewTable(),
		pools: map[Place][]*Pool{}, declared: map[string]*livePool{}, backends: map[string]*backend{},
		idlePools: map[*livePool]bool{}, idleBackends: map[*backend]bool{}, exchange: handover.Of(process),
	}
	r.state.Watch(r.settingsChanged)
	r.state.AskPools(r.usage)
	r.joinUpgrades()
	return r
}

// start comes before the previous config's pools retire, so what both use is never without a user.
func (r *Registry) start(p *Pool) {
	r.inheritLists(p)
	for _, f := range p.feeds {
		ctx, stop := context.WithCancel(context.Background())
		f.stop = stop
		f.Watch(ctx, func(list []upstream.Found, err error) {
			f.note(list, err)
			r.follow(p, f)
		})
	}

	r.lock.Lock()
	defer r.lock.Unlock()
	p.live = r.livePoolFor(p.place.Pool)
	p.live.configs++
	delete(r.idlePools, p.live)
	before := p.live.snapshot.Load()
	p.phase.Store(joining)
	r.openElection(p)
	r.pools[p.place] = append(r.pools[p.place], p)
	for _, f := range p.feeds {
		f.update()
	}
	members := p.members()
	r.join(members, slices.ContainsFunc(members, r.isServing))
	if options := p.config.Sticky; options != nil {
		p.live.sticky.SetLimits(time.Duration(options.TTL), options.Max)
	}
	p.publish()
	p.logAvailability() // which only takes note, while the pool is joining
	p.phase.Store(running)
	p.changed(true)
	if before != nil {
		r.stop(before.pool)
	}
}

// isServing reports whether a pool of this process has the member's address. After an upgrade, others are known by their counts.
func (r *Registry) isServing(m *member) bool {
	b := r.backends[m.Address.Name]
	return b != nil && len(b.seats) > 0
}

// inheritLists has a source's last list serve until its successor, in a new config or a new process, gives one.
func (r *Registry) inheritLists(p *Pool) {
	r.lock.Lock()
	defer r.lock.Unlock()
	for _, f := range p.feeds {
		list := r.inherited.Lists[f.Key()]
		for _, earlier := range r.pools[p.place] {
			for _, other := range earlier.feeds {
				if other.Key() == f.Key() && other.applied != nil {
					list = other.applied.list
				}
			}
		}
		if len(list) > 0 {
			f.note(list, nil)
		}
	}
}

func (r *Registry) livePoolFor(name string) *livePool {
	if name == "" {
		return new(livePool)
	}
	if r.declared[name] == nil {
		r.declared[name] = &livePool{sticky: sticky.New()}
	}
	return r.declared[name]
}

// follow brings a pool into step with a source's new report.
func (r *Registry) follow(p *Pool, f *feed) {
	r.lock.Lock()
	defer r.lock.Unlock()
	if phase := p.phase.Load(); phase == provisioned || phase == stopped {
		return
	}
	hadAnswered := f.applied != nil
	added, removed := f.update()
	r.join(added, hadAnswered)
	p.publish()
	for _, m := range removed {
		r.leave(m, true)
	}
	p.changed(len(added) > 0)
}

// join attaches members to the process's state. If late is set, those whose addresses are new start slowly.
func (r *Registry) join(members []*member, late bool) {
	for _, m := range members {
		b := r.backends[m.Address.Name]
		switch {
		case m.HasOpenHost(): // only to count this config's connections
			b = r.newBackend(m.Address.Name, r.metrics.Of(metrics.OpenHostLabel))
		case b == nil:
			b = r.backendFor(m.Address.Name)
			if late {
				b.joinedAt = b.created
			}
		}
		r.attach(m, b, late)
	}
}

func (r *Registry) newBackend(name string, stats *metrics.Stats) *backend {
	return &backend{registry: r, name: name, created: now(), stats: stats, seats: map[Place]*seat{}, testers: map[*health.Tester]int{}}
}

func (r *Registry) backendFor(name string) *backend {
	if r.backends[name] == nil {
		r.backends[name] = r.newBackend(name, r.metrics.Of(name))
	}
	return r.backends[name]
}

func (r *Registry) attach(m *member, b *backend, late bool) {
	m.health = r.testerFor(m.Rules(), b)
	if m.HostName != "" {
		query := resolve.QueryFor(m.Resolvers, m.Address.Network, m.HostName)
		m.name = r.names.Watch(query, resolve.DefaultRefresh, func() {
			r.lock.Lock() // which waits for attach to finish
			defer r.lock.Unlock()
			m.health.AddressesChanged()
		})
	}

	b.lock.Lock()
	defer b.lock.Unlock()
	m.seat = b.seatFor(m.pool.place)
	m.seat.away = m.seat.away || late && len(m.seat.members) == 0
	m.count = m.seat.count
	m.keepReady()
	m.seat.members = append(m.seat.members, m)
	r.applySettings(m)
	m.seat.elect()
	m.closeIfUnhealthy()

	m.health.Use(m.tests())
	b.testers[m.health]++
	if b.testers[m.health] == 1 {
		m.health.Start()
	}
}

// testerFor returns the tester that an address has for these rules, or a new one that starts from what is known.
func (r *Registry) testerFor(rules health.Rules, b *backend) *health.Tester {
	for t := range b.testers {
		if t.Rules == rules {
			return t
		}
	}
	t := r.lab.NewTester(rules, len(r.backends), b.healthChanged)
	for i, findings := range r.inherited.Health[b.name] {
		t.Inherit(findings)
		if findings.CheckKey == rules.CheckKey && findings.DialKey == rules.DialKey { // t will soon know better
			r.inherited.Health[b.name][i] = health.Findings{}
		}
	}
	for other := range b.testers {
		t.Inherit(other.Findings())
	}
	return t
}

// leave undoes attach. A member that is not unlisted keeps its last condition, for a client that still comes to its pool.
func (r *Registry) leave(m *member, unlist bool) {
	b := m.seat.backend
	m.stock.Stop()
	if m.name != nil {
		m.name.Stop()
	}
	b.testers[m.health]--
	if b.testers[m.health] == 0 {
		delete(b.testers, m.health)
		m.health.Stop()
	}

	b.lock.Lock()
	m.seat.members = slices.DeleteFunc(m.seat.members, func(other *member) bool { return other == m })
	m.seat.elect()
	if unlist {
		m.become(0)
	}
	forgotten := b.forgetIfUnused(m.seat)
	b.lock.Unlock()
	if !forgotten || len(b.seats) == 0 {
		r.forgetWhenUnused(b)
	}
}

// forgetIfUnused reports false if the seat waits only for its connections to close. Call it with both locks.
func (b *backend) forgetIfUnused(s *seat) bool {
	if len(s.members) > 0 {
		return true
	}
	if s.leases.Load() > 0 {
		return false
	}
	delete(b.seats, s.place)
	return true
}

func (r *Registry) forgetWhenUnused(b *backend) {
	if len(b.seats) > 0 || b.connections("") > 0 {
		r.idleBackends[b] = true
		r.sweepLater()
		return
	}
	delete(r.idleBackends, b)
	if r.backends[b.name] == b {
		delete(r.backends, b.name)
		r.metrics.Forget(b.name)
	}
}

// retire may be called for a pool that never started.
func (r *Registry) retire(p *Pool) {
	r.lock.Lock()
	defer r.lock.Unlock()
	if !p.phase.CompareAndSwap(running, retired) {
		return
	}
	for _, m := range p.members() {
		m.seat.backend.lock.Lock()
		m.seat.elect()
		m.seat.backend.lock.Unlock()
	}
}

// routed is called once no client of a pool's config is still being routed.
func (r *Registry) routed(p *Pool) {
	r.lock.Lock()
	defer r.lock.Unlock()
	if p.phase.Load() == provisioned {
		return
	}
	p.live.configs--
	if p.live.configs == 0 {
		r.stopWhenUnused(p.live)
	}
}

func (r *Registry) stopWhenUnused(live *livePool) {
	if live.searches.Load() > 0 {
		r.idlePools[live] = true
		r.sweepLater()
		return
	}
	delete(r.idlePools, live)
	p := live.snapshot.Load().pool
	if r.exchange.Phase() != handover.Retired { // an old process goes on telling the next of its open sticky keys
		delete(r.declared, p.place.Pool)
	}
	r.stop(p)
}

// stop ends a pool's sources and checks.
func (r *Registry) stop(p *Pool) {
	p.phase.Store(stopped)
	r.pools[p.place] = slices.DeleteFunc(r.pools[p.place], func(other *Pool) bool { return other == p })
	if len(r.pools[p.place]) == 0 {
		delete(r.pools, p.place)
	}
	for _, f := range p.feeds {
		f.stop()
	}
	hasSuccessor := p.live.snapshot.Load().pool != p
	for _, m := range p.members() {
		r.leave(m, hasSuccessor)
	}
}

func (r *Registry) sweepLater() {
	if r.sweeper == nil {
		r.sweeper = time.AfterFunc(sweepInterval, r.sweep)
	}
}

func (r *Registry) sweep() {
	r.lock.Lock()
	defer r.lock.Unlock()
	r.sweeper = nil
	for _, live := range slices.Collect(maps.Keys(r.idlePools)) {
		r.stopWhenUnused(live)
	}
	for _, b := range slices.Collect(maps.Keys(r.idleBackends)) {
		settled := true
		b.lock.Lock()
		for _, s := range b.seats {
			settled = b.forgetIfUnused(s) && settled
		}
		b.lock.Unlock()
		if settled && len(b.seats) > 0 {
			delete(r.idleBackends, b)
		} else {
			r.forgetWhenUnused(b)
		}
	}
}

// running returns the running config's pools, in order. Call it with the lock.
func (r *Registry) running() (all []*Pool) {
	for _, place := range slices.SortedFunc(maps.Keys(r.pools), Place.compare) {
		for _, p := range r.pools[place] {
			if !p.Replaced() {
				all = append(all, p)
			}
		}
	}
	return all
}
