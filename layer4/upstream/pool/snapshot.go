package pool

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"sync/atomic"

	"github.com/caddy-ioloop/ioloop/layer4/upstream"
)

const nothingAwaited = math.MaxInt

// A snapshot is a pool's members, with what its policy has built for them. It does not change.
// Health and drains are no part of it: each member has its own state, which a choice reads.
type snapshot struct {
	pool      *Pool
	members   []*member
	byAddress map[string]*member
	tiers     []*tier // the best first
	best      int     // of the members' priorities
	awaited   int     // the best priority that a source which has not answered could bring
}

// A tier is the members of one priority, without those of weight 0.
type tier struct {
	priority int
	members  []*member
	counts   []*count // the members', side by side for a scan
	selector upstream.Selector
}

// publish is called with the registry's lock.
func (p *Pool) publish() {
	s := &snapshot{pool: p, members: p.members(), best: math.MaxInt, awaited: nothingAwaited}
	for _, f := range p.feeds {
		if f.applied == nil {
			s.awaited = min(s.awaited, f.Priority())
		}
	}
	s.byAddress = make(map[string]*member, len(s.members))
	byPriority := map[int][]*member{}
	for _, m := range s.members {
		s.byAddress[m.Address.Name] = cmp.Or(s.byAddress[m.Address.Name], m)
		s.best = min(s.best, m.Priority)
		if m.currentWeight > 0 {
			byPriority[m.Priority] = append(byPriority[m.Priority], m)
		}
	}
	for _, priority := range slices.Sorted(maps.Keys(byPriority)) {
		members := byPriority[priority]
		candidates, counts := make([]upstream.Candidate, len(members)), make([]*count, len(members))
		for i, m := range members {
			candidates[i] = upstream.Candidate{Address: m.Address.Name, Weight: m.currentWeight}
			counts[i] = m.count
		}
		s.tiers = append(s.tiers, &tier{priority, members, counts, p.plan.Policy.Selector(candidates)})
	}
	p.live.snapshot.Store(s)
}

// members is called with the registry's lock.
func (p *Pool) members() []*member {
	all := slices.Clone(p.listed)
	for _, f := range p.feeds {
		all = append(all, f.members...)
	}
	return all
}

// A feed keeps a pool's members in step with one source.
type feed struct {
	*upstream.Feed
	pool   *Pool
	latest atomic.Pointer[report]

	// Guarded by the registry's lock.
	stop    func()
	applied *report
	members []*member
	byFound map[upstream.Found]*member
	updates int
}

// A report is a source's last word, with its last list.
type report struct {
	list []upstream.Found
	err  error
}

func (f *feed) note(list []upstream.Found, err error) {
	if before := f.latest.Load(); list == nil && before != nil {
		list = before.list
	}
	f.latest.Store(&report{list, err})
}

// update makes the members those of the latest list, and returns those that have come and gone.
func (f *feed) update() (added, removed []*member) {
	f.applied = f.latest.Load()
	if f.applied == nil {
		return nil, nil
	}
	f.updates++
	f.members = make([]*member, 0, len(f.applied.list))
	for _, found := range f.applied.list {
		m := f.byFound[found]
		if m == nil {
			b, err := f.Blueprint(found)
			if err != nil {
				f.pool.log.Warn(f.String() + " has found an upstream that cannot be used: " + err.Error())
				continue
			}
			m = &member{pool: f.pool, Blueprint: b}
			f.byFound[found], added = m, append(added, m)
		}
		if m.foundIn != f.updates { // or the list has it twice
			m.foundIn = f.updates
			f.members = append(f.members, m)
		}
	}
	for found, m := range f.byFound {
		if m.foundIn != f.updates {
			delete(f.byFound, found)
			removed = append(removed, m)
		}
	}
	return added, removed
}

// sourceError returns why a source has no members, or nil.
func (p *Pool) sourceError() error {
	for _, f := range p.feeds {
		latest := f.latest.Load()
		if latest == nil {
			return fmt.Errorf("%v: no answer yet", f)
		}
		if len(latest.list) == 0 && latest.err != nil {
			return latest.err
		}
	}
	return nil
}
