package state

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"
)

const (
	instancesFolder = "instances"

	// beatInterval is how often an instance writes its record and reads the others', when nothing is happening.
	beatInterval = 10 * time.Second
	quietAfter   = 3 * beatInterval
	forgetAfter  = 10 * time.Minute
	// askedFor is how long the records are read at every poll, after somebody has asked about a drain.
	askedFor = 3 * time.Second
)

// An instanceRecord is what an instance says of itself.
type instanceRecord struct {
	Format int    `json:"format"`
	Name   string `json:"name"`
	// Written only has to differ each time. Clocks differ too, so a reader notes by its own when it saw a change.
	Written   time.Time     `json:"written"`
	Upstreams []upstreamUse `json:"upstreams,omitempty"` // those that have a setting
}

type upstreamUse struct {
	Target
	Usage
	// Drain is the start of the drain that was in force when the connections were counted, in Unix nanoseconds.
	Drain int64 `json:"drain,omitempty"`
}

// A roster is what an instance knows of the instances.
type roster struct {
	self string // the name of its record, which is new after a restart

	// Only writeOwnRecord uses these.
	written   []upstreamUse
	writtenAt time.Time

	mu     sync.Mutex
	others map[string]other // by the name of the record; nil until they have been read
	readAt time.Time        // when the last reading began

	askingSince, askedAt time.Time // of the questions about drains that are coming now
}

type other struct {
	instanceRecord
	encoded []byte
	heardAt time.Time
}

func (r *roster) isQuiet(o other) bool { return r.readAt.Sub(o.heardAt) >= quietAfter }

func (c *cluster) keepCalling(ctx context.Context) {
	defer close(c.lastCall)
	for ctx.Err() == nil {
		c.runRound(ctx, &c.calling, c.callRoll)
		waitFor(ctx.Done(), pollInterval)
	}
}

// callRoll is one round. Most make no call to the storage.
func (c *cluster) callRoll(ctx context.Context) error {
	if err := c.writeOwnRecord(ctx); err != nil {
		return err
	}
	r := &c.roster
	r.mu.Lock()
	isDue := time.Since(r.readAt) >= beatInterval || time.Since(r.askedAt) < askedFor
	r.mu.Unlock()
	if !isDue {
		return nil
	}
	return c.readOtherRecords(ctx)
}

func (c *cluster) writeOwnRecord(ctx context.Context) error {
	r, upstreams := &c.roster, c.state.upstreamUses()
	if slices.Equal(upstreams, r.written) && time.Since(r.writtenAt) < beatInterval {
		return nil
	}
	if _, err := c.sharing.trouble(); err != nil && !r.writtenAt.IsZero() {
		return nil // an instance that may miss a change had better seem quiet
	}
	now := time.Now()
	encoded, err := json.Marshal(instanceRecord{format, c.config.Load().Instance, now.UTC(), upstreams})
	if err != nil {
		return err
	}
	if err := c.storage().Store(ctx, c.key(instancesFolder, r.self), encoded); err != nil {
		return err
	}
	r.written, r.writtenAt = upstreams, now
	return nil
}

func (s *State) upstreamUses() []upstreamUse {
	s.mu.Lock() // so that the pools have been told of these
	inForce := *s.settings.Load()
	s.mu.Unlock()

	uses := map[Target]upstreamUse{}
	for k := range inForce {
		use := upstreamUse{k.Target, s.usageOf(k.Target), inForce[key{drain, k.Target}].since}
		if use.Drain == 0 {
			use.Connections = 0 // nobody waits for them, and each change would be a write
		}
		uses[k.Target] = use
	}
	return slices.SortedFunc(maps.Values(uses), func(a, b upstreamUse) int { return a.compare(b.Target) })
}

func (c *cluster) readOtherRecords(ctx context.Context) error {
	r, now := &c.roster, time.Now()
	names, err := c.list(ctx, instancesFolder)
	if err != nil {
		return err
	}
	names = slices.DeleteFunc(names, func(name string) bool { return name == r.self })
	loaded, err := c.load(ctx, instancesFolder, names)
	if err != nil {
		return err
	}
	if len(loaded) < len(names) {
		return nil // a restart may have replaced a record with one that the listing lacks, so the next round reads again
	}
	return c.remove(ctx, instancesFolder, r.update(loaded, c.config.Load().Instance, now))
}

// update takes the records that were read, and returns the names of those to delete.
func (r *roster) update(loaded map[string][]byte, ownName string, now time.Time) (forgotten []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	// While we could not read, perhaps nobody could write.
	wasAway := now.Sub(r.readAt) >= 2*beatInterval
	others := map[string]other{}
	for name, encoded := range loaded {
		o := r.others[name]
		if !bytes.Equal(encoded, o.encoded) || o.heardAt.IsZero() || wasAway {
			o = other{encoded: encoded, heardAt: now}
			if err := json.Unmarshal(encoded, &o.instanceRecord); err != nil {
				o.instanceRecord = instanceRecord{Name: name}
			}
		}
		// A record with our name was left by the process before us. A namesake that is alive writes its own again.
		isPredecessor := r.others == nil && o.Name == ownName
		if isPredecessor || now.Sub(o.heardAt) >= forgetAfter {
			forgotten = append(forgotten, name)
		} else {
			others[name] = o
		}
	}
	r.others, r.readAt = others, now
	return forgotten
}

// An Instance is one Caddy of a cluster.
type Instance struct {
	Name string `json:"name"`
	Self bool   `json:"self,omitempty"`
	// Heard is when it was last known to be running.
	Heard time.Time `json:"heard"`
	Quiet bool      `json:"quiet,omitempty"`
}

func (c *cluster) instances() []Instance {
	r := &c.roster
	r.mu.Lock()
	defer r.mu.Unlock()
	all := []Instance{{Name: c.config.Load().Instance, Self: true, Heard: time.Now()}}
	for _, o := range r.others {
		all = append(all, Instance{Name: o.Name, Heard: o.heardAt, Quiet: r.isQuiet(o)})
	}
	slices.SortStableFunc(all, func(a, b Instance) int { return cmp.Compare(a.Name, b.Name) })
	return all
}

// mayList reports whether another instance has the target in a pool, or that cannot be known.
func (c *cluster) mayList(target Target) bool {
	if c == nil {
		return false
	}
	if _, err := c.trouble(); err != nil {
		return true
	}
	c.roster.mu.Lock()
	defer c.roster.mu.Unlock()
	for _, o := range c.roster.others {
		if o.useOf(target).Listed {
			return true
		}
	}
	return false
}

func (o other) useOf(target Target) upstreamUse {
	i, found := slices.BinarySearchFunc(o.Upstreams, target, func(use upstreamUse, t Target) int { return use.compare(t) })
	if !found {
		return upstreamUse{}
	}
	return o.Upstreams[i]
}

// Progress is how far a drain has come on a cluster's other instances.
type Progress struct {
	// Cluster is empty if this instance is in none, or has yet to load its config.
	Cluster string `json:"cluster,omitempty"`
	// Done says that all have the drain, and no connection to its upstream.
	Done bool `json:"done"`
	// Awaited are the instances for which that is not yet so, and Connections are theirs.
	Awaited     []string `json:"awaited,omitempty"`
	Connections int      `json:"connections"`
	// Failure is why waiting is of no use.
	Failure string `json:"failure,omitempty"`
}

// Elsewhere returns the progress of a target's drain, as last read. Ask again until it is done or has failed.
func (s *State) Elsewhere(target Target) Progress {
	s.mu.Lock()
	name := s.clusterName
	s.mu.Unlock()
	p := Progress{Done: name == ""}
	if c := s.cluster.Load(); c != nil {
		p = c.progress(target)
	}
	p.Cluster = name
	return p
}

func (c *cluster) progress(target Target) Progress {
	if since, err := c.trouble(); err != nil {
		if time.Since(since) < quietAfter {
			return Progress{}
		}
		return Progress{Failure: err.Error()}
	}
	set, isDrained := c.state.DrainOf(target.Address, target.Pool)
	if !isDrained {
		return Progress{Failure: "it is no longer draining"}
	}
	return c.roster.progress(set)
}

func (r *roster) progress(drain Setting) (p Progress) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(r.askedAt) >= askedFor {
		r.askingSince = time.Now()
	}
	r.askedAt = time.Now()

	for _, o := range r.others {
		use := o.useOf(drain.Target)
		if use.Drain != drain.Since.UnixNano() || use.Connections > 0 || r.isQuiet(o) {
			p.Awaited = append(p.Awaited, o.Name)
			p.Connections += use.Connections
		}
		if r.isQuiet(o) {
			p.Failure = fmt.Sprintf("the instance %s has gone quiet, so its connections are not known", o.Name)
		}
	}
	slices.Sort(p.Awaited)
	// An earlier reading may lack an instance that has joined since.
	p.Done = len(p.Awaited) == 0 && r.readAt.After(r.askingSince)
	return p
}
