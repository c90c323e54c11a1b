package pool

import (
	"maps"
	"strings"
	"time"

	"github.com/caddy-ioloop/ioloop/internal/handover"
	"github.com/caddy-ioloop/ioloop/layer4/upstream"
	"github.com/caddy-ioloop/ioloop/layer4/upstream/internal/health"
	"github.com/caddy-ioloop/ioloop/layer4/upstream/internal/sticky"
)

// inheritanceTime is how long what the last process knew waits for a pool to ask for it.
const inheritanceTime = time.Minute

// An inheritance is what a process knows of its upstreams, for the next one.
type inheritance struct {
	Health    map[string][]health.Findings // by address
	Lists     map[string][]upstream.Found  // by a source's key
	Primaries map[Place]candidate
}

// stickyKeys are by a pool's name.
type stickyKeys map[string][]sticky.Record

func (r *Registry) joinUpgrades() {
	x := r.exchange
	handover.Carry(x, "upstream health", r.bequeath, r.inherit)
	handover.Carry(x, "sticky keys", r.exportKeys, r.importKeys)
	lateKeys := handover.Handle(x, "sticky keys", func(keys stickyKeys, _ []int) bool {
		r.importKeys(keys)
		return true
	})
	x.OnRetire(func() { _, _ = lateKeys.AskNext(r.exportKeys()) }) // if the next process has gone, so has the need

	handover.Count(x, "upstreams", r.ownByAddress, func(string, int64) {}) // for the list of old processes
	handover.Count(x, "upstreams in pools", r.ownConnections, r.addConnections)
	handover.Count(x, "sticky keys", r.ownKeys, r.addKey)
	r.cutOrder = handover.Handle(x, "close upstream", func(c cut, _ []int) bool {
		r.lock.Lock()
		defer r.lock.Unlock()
		if b := r.backends[c.Address]; b != nil && b.seats[c.Place] != nil {
			b.seats[c.Place].carryOut(c)
		}
		return true
	})
}

func (r *Registry) bequeath() inheritance {
	r.lock.Lock()
	defer r.lock.Unlock()
	known := inheritance{map[string][]health.Findings{}, map[string][]upstream.Found{}, map[Place]candidate{}}
	for name, b := range r.backends {
		for t := range b.testers {
			known.Health[name] = append(known.Health[name], t.Findings())
		}
	}
	for _, p := range r.running() {
		known.Primaries[p.place] = p.primary()
		for _, f := range p.feeds {
			if f.applied != nil {
				known.Lists[f.Key()] = f.applied.list
			}
		}
	}
	return known
}

func (r *Registry) inherit(known inheritance) {
	r.inherited = known
	time.AfterFunc(inheritanceTime, r.disinherit)
}

func (r *Registry) disinherit() {
	r.lock.Lock()
	defer r.lock.Unlock()
	r.inherited = inheritance{}
	maps.DeleteFunc(r.declared, func(_ string, live *livePool) bool { return live.snapshot.Load() == nil })
}

func (r *Registry) stickyTables() map[string]*sticky.Table {
	r.lock.Lock()
	defer r.lock.Unlock()
	tables := map[string]*sticky.Table{}
	for name, live := range r.declared {
		tables[name] = live.sticky
	}
	return tables
}

func (r *Registry) exportKeys() stickyKeys {
	keys := stickyKeys{}
	for name, table := range r.stickyTables() {
		if records := table.Export(); len(records) > 0 {
			keys[name] = records
		}
	}
	return keys
}

func (r *Registry) importKeys(keys stickyKeys) {
	r.lock.Lock()
	defer r.lock.Unlock()
	for name, records := range keys {
		r.livePoolFor(name).sticky.Import(records)
	}
}

// ownConnections are by address, after a declared pool's name and a space. No name has a space.
func (r *Registry) ownConnections() map[string]int64 {
	r.lock.Lock()
	defer r.lock.Unlock()
	own := map[string]int64{}
	for name, b := range r.backends {
		for _, c := range b.counts {
			if n := c.open.Load() - c.foreign; n > 0 {
				own[c.pool+" "+name] = n
			}
		}
	}
	return own
}

func (r *Registry) ownByAddress() map[string]int64 {
	own := map[string]int64{}
	for key, n := range r.ownConnections() {
		_, address, _ := strings.Cut(key, " ")
		own[address] += n
	}
	return own
}

func (r *Registry) addConnections(key string, delta int64) {
	r.lock.Lock()
	defer r.lock.Unlock()
	pool, address, _ := strings.Cut(key, " ")
	b := r.backendFor(address)
	c := b.countFor(pool)
	c.foreign += delta
	b.release(c, -delta)
	if len(b.seats) == 0 {
		r.forgetWhenUnused(b)
	}
}

// ownKeys has 1 for each key with a connection open here: its bytes, then its pool's name, a space and its address.
func (r *Registry) ownKeys() map[string]int64 {
	own := map[string]int64{}
	for name, table := range r.stickyTables() {
		table.EachOpen(func(key sticky.Key, address string) { own[string(key[:])+name+" "+address] = 1 })
	}
	return own
}

func (r *Registry) addKey(text string, delta int64) {
	var key sticky.Key
	pool, address, _ := strings.Cut(text[copy(key[:], text):], " ")
	r.lock.Lock()
	defer r.lock.Unlock()
	r.livePoolFor(pool).sticky.AddForeign(key, address, int(delta))
}
