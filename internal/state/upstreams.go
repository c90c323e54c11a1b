package state

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"time"
)

// A Target is an upstream in one declared pool, or in every pool if Pool is empty.
type Target struct {
	Address string `json:"address"`
	Pool    string `json:"pool,omitempty"`
}

func (t Target) compare(other Target) int {
	return cmp.Or(cmp.Compare(t.Address, other.Address), cmp.Compare(t.Pool, other.Pool))
}

// covers reports whether a command for t applies to other.
func (t Target) covers(other Target) bool {
	return t.Address == other.Address && (t.Pool == "" || t.Pool == other.Pool)
}

// A Setting is a drain or a weight that is in force.
type Setting struct {
	Target
	Weight       int       // not for a drain
	Since, Until time.Time // Until is zero for no end
}

// ErrEveryPool is the refusal to undo in one pool what was set for all.
var ErrEveryPool = errors.New("that was set for every pool, so undo it without --pool")

type kind string

const (
	drain  kind = "drain"
	weight kind = "weight"
)

type key struct {
	kind kind
	Target
}

type record struct {
	term
	weight int
}

// A settingTable does not change once it is published.
type settingTable map[key]record

func (r record) setting(target Target) Setting {
	since, until := r.times()
	return Setting{target, r.weight, since, until}
}

// merge takes those of some records that are later than what it has, and returns them.
func (table settingTable) merge(some settingTable) (news settingTable) {
	news = settingTable{}
	for k, change := range some {
		if cmp.Or(change.compare(table[k].term), cmp.Compare(change.weight, table[k].weight)) > 0 {
			table[k], news[k] = change, change
		}
	}
	return news
}

// DrainOf returns the drain of an address in a pool. The pool's name is empty if it was not declared.
func (s *State) DrainOf(address, pool string) (Setting, bool) { return s.find(drain, address, pool) }

// WeightOf returns the weight that overrides the configured one. That for the pool comes before that for every pool.
func (s *State) WeightOf(address, pool string) (Setting, bool) { return s.find(weight, address, pool) }

func (s *State) find(kind kind, address, pool string) (Setting, bool) {
	table := *s.settings.Load()
	for _, target := range [...]Target{{address, pool}, {address, ""}} {
		if r, ok := table[key{kind, target}]; ok {
			return r.setting(target), true
		}
	}
	return Setting{}, false
}

// Drains returns the drains, in the order of their addresses.
func (s *State) Drains() []Setting { return s.list(drain) }

// Weights returns the weights, in the order of their addresses.
func (s *State) Weights() []Setting { return s.list(weight) }

func (s *State) list(kind kind) (all []Setting) {
	for k, r := range *s.settings.Load() {
		if k.kind == kind {
			all = append(all, r.setting(k.Target))
		}
	}
	slices.SortFunc(all, func(a, b Setting) int { return a.compare(b.Target) })
	return all
}

// Drain drains a target for length, or with 0 until [State.Ready].
func (s *State) Drain(target Target, length time.Duration) error {
	return s.set(func(now time.Time) (settingTable, error) {
		k := key{drain, target}
		return settingTable{k: {term: s.records[k].next(now, length)}}, nil
	})
}

// SetWeight overrides a target's weight for length, or with 0 until [State.ResetWeight].
// A weight for every pool takes the place of those for single pools.
func (s *State) SetWeight(target Target, n int, length time.Duration) error {
	return s.set(func(now time.Time) (settingTable, error) {
		k := key{weight, target}
		made := s.undoing(k, now)
		made[k] = record{s.records[k].next(now, length), n}
		return made, nil
	})
}

// Ready ends a target's drains, if it has any. It changes nothing if it returns [ErrEveryPool].
func (s *State) Ready(target Target) error {
	return s.set(func(now time.Time) (settingTable, error) {
		if _, everywhere := s.DrainOf(target.Address, ""); everywhere && target.Pool != "" {
			return nil, ErrEveryPool
		}
		return s.undoing(key{drain, target}, now), nil
	})
}

// ResetWeight ends a target's weights, if it has any. It changes nothing if it returns [ErrEveryPool].
func (s *State) ResetWeight(target Target) error {
	return s.set(func(now time.Time) (settingTable, error) {
		if set, ok := s.WeightOf(target.Address, target.Pool); ok && set.Pool != target.Pool {
			return nil, ErrEveryPool
		}
		return s.undoing(key{weight, target}, now), nil
	})
}

// undoing returns the changes that end k and all that it covers. It ends k even if that is not in
// force, since another instance may have set it while the storage failed.
func (s *State) undoing(k key, now time.Time) settingTable {
	made := settingTable{k: {term: s.records[k].undo(now)}}
	for other, r := range *s.settings.Load() {
		if other.kind == k.kind && k.covers(other.Target) {
			made[other] = record{term: r.undo(now)}
		}
	}
	return made
}

// set is a command that changes only drains and weights.
func (s *State) set(decide func(now time.Time) (settingTable, error)) error {
	_, err := s.command(func(now time.Time) (changes, error) {
		made, err := decide(now)
		return changes{settings: made}, err
	})
	return err
}

// publishSettings gives readers the records that are in force now, and tells the watchers what differs. It needs the lock.
func (s *State) publishSettings() {
	now, after := time.Now(), settingTable{}
	for k, r := range s.records {
		if r.inForce(now) {
			after[k] = r
		}
	}
	before := *s.settings.Swap(&after)
	changed := map[string]bool{}
	for k := range before {
		if _, stays := after[k]; !stays {
			changed[k.Address] = true
		}
	}
	for k, r := range after {
		if before[k] != r {
			changed[k.Address] = true
		}
	}
	for address := range changed {
		for _, watcher := range s.watchers {
			watcher(address)
		}
	}
	s.logExpired(before, after)
	maps.DeleteFunc(s.records, func(_ key, r record) bool { return r.forgotten(now) })
	s.scheduleReview(now)
}
