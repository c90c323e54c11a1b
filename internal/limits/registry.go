package limits

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/caddy-ioloop/ioloop/internal/handover"
	"github.com/caddy-ioloop/ioloop/internal/root"
)

// A Registry keeps a process's limits by their names, so that the counts outlast a config.
type Registry struct {
	mu     sync.Mutex
	limits map[Name]*Limit
	used   map[<-chan struct{}]map[Name]bool // by each config's context
	ofOld  map[string]int64                  // the part of the counts that old processes have open
}

// Of returns the Registry of a process.
func Of(r *root.Root) *Registry { return root.Get(r, newRegistry) }

func newRegistry(r *root.Root) *Registry {
	registry := &Registry{limits: map[Name]*Limit{}, used: map[<-chan struct{}]map[Name]bool{}, ofOld: map[string]int64{}}
	registry.joinUpgrades(handover.Of(r))
	return registry
}

// Use returns a server's limit or, each time that a config asks, a route's next one. It is kept until the
// config has ended and its connections have closed. Until [Limit.Set], it has the options that it had.
func (r *Registry) Use(config context.Context, server, route string) *Limit {
	r.mu.Lock()
	defer r.mu.Unlock()
	used := r.used[config.Done()]
	if used == nil {
		used = map[Name]bool{}
		r.used[config.Done()] = used
		context.AfterFunc(config, func() { r.release(config) })
	}
	name := Name{Server: server, Route: route}
	for route != "" && used[name] {
		name.Nth++
	}
	used[name] = true
	return r.limit(name)
}

// limit needs the lock.
func (r *Registry) limit(name Name) *Limit {
	l := r.limits[name]
	if l == nil {
		l = &Limit{name: name}
		l.rules.Store(new(rules))
		r.limits[name] = l
	}
	return l
}

func (r *Registry) release(config context.Context) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.used, config.Done())
	maps.DeleteFunc(r.limits, func(name Name, l *Limit) bool { return l.Open.Load() == 0 && !r.isUsed(name) })
}

// isUsed needs the lock.
func (r *Registry) isUsed(name Name) bool {
	for _, used := range r.used {
		if used[name] {
			return true
		}
	}
	return false
}

// all returns the limits that a config uses.
func (r *Registry) all() []*Limit {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Collect(maps.Values(r.limits)), func(l *Limit) bool { return !r.isUsed(l.name) })
}
