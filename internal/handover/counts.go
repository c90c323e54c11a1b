package handover

import (
	"maps"
	"sync"
)

// Counts are what one process has open, by a part's name and then by a key of that part's choice.
type Counts map[string]map[string]int64

type counts struct {
	sync.Mutex
	counters map[string]counter
	old      map[int]Counts // which are replaced, and never changed
}

type counter struct {
	own func() map[string]int64
	add func(key string, delta int64)
}

// Count has what old processes have open counted in the one in charge.
//
// An old process calls own a few times a second, for a new map of what it has open itself. In the process
// in charge, add gets each change, until a key's changes sum to zero. Count calls it for what is open
// already, so a key may name something that no config has yet. Both run on goroutines, add one call at a time.
func Count(x *Exchange, name string, own func() map[string]int64, add func(key string, delta int64)) {
	c := &x.counts
	c.Lock()
	defer c.Unlock()
	if c.counters == nil {
		c.counters = map[string]counter{}
	}
	c.counters[name] = counter{own, add}
	for _, old := range c.old {
		addChanges(nil, old[name], add)
	}
}

// OwnCounts asks the parts what this process has open.
func (x *Exchange) OwnCounts() Counts {
	x.counts.Lock()
	counters := maps.Clone(x.counts.counters)
	x.counts.Unlock()
	own := Counts{}
	for name, counter := range counters {
		own[name] = counter.own()
	}
	return own
}

// SetCounts tells the parts what an old process has open now. Nil forgets it.
func (x *Exchange) SetCounts(pid int, now Counts) {
	c := &x.counts
	c.Lock()
	defer c.Unlock()
	for name, counter := range c.counters {
		addChanges(c.old[pid][name], now[name], counter.add)
	}
	if now == nil {
		delete(c.old, pid)
		return
	}
	if c.old == nil {
		c.old = map[int]Counts{}
	}
	c.old[pid] = now
}

// CountsOf returns what an old process has last reported. Do not change it.
func (x *Exchange) CountsOf(pid int) Counts { return x.counts.ofOld()[pid] }

func (c *counts) ofOld() map[int]Counts {
	c.Lock()
	defer c.Unlock()
	old := map[int]Counts{}
	maps.Copy(old, c.old)
	return old
}

func addChanges(before, now map[string]int64, add func(key string, delta int64)) {
	for key, n := range now {
		if n != before[key] {
			add(key, n-before[key])
		}
	}
	for key, n := range before {
		if _, stays := now[key]; !stays && n != 0 {
			add(key, -n)
		}
	}
}
