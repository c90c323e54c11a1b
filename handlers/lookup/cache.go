package lookup

import (
	"container/list"
	"crypto/sha256"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/eventloop/httpclient"
)

const (
	maxShards = 16
	// minShardSize keeps a shard large enough for its least recently used answer to be an old one.
	minShardSize = 512
)

// A key is a digest of a whole request, so that a client's long name takes no more room than a short one.
type key [sha256.Size]byte

func keyOf(request *httpclient.Request) key {
	text := append(make([]byte, 0, 512), request.URL...)
	for _, field := range request.Header {
		text = append(append(text, '\n'), field.Value...) // no URL or value has a newline, and the names are fixed
	}
	return sha256.Sum256(text)
}

// A cache holds one directive's answers and its requests in flight, for all loops.
type cache struct {
	capacity   int64
	fresh      time.Duration // zero if no answer is kept
	staleAfter time.Duration // how long past fresh an answer stands in for a failure
	service    string
	counts     *counts

	size   atomic.Int64
	shards []shard
}

type shard struct {
	sync.Mutex
	entries map[key]*list.Element
	byUse   list.List // of *entry, the most recently used first
	flights map[key]*flight
}

type entry struct {
	key     key
	answer  *answer
	expires time.Time
}

// A flight is a request that connections on any loop wait for. It runs on the loop of the first.
type flight struct {
	key     key
	starter *waiter
	fetch   *eventloop.Future[*httpclient.Response] // only that loop touches it
	waiters map[*waiter]struct{}                    // under the shard's lock; nil once it has landed
}

type waiter = eventloop.Future[*answer]

func newCache(service string, capacity int, fresh, staleAfter time.Duration) *cache {
	c := &cache{capacity: int64(capacity), fresh: fresh, staleAfter: staleAfter, service: service, counts: countsOf(service)}
	c.shards = make([]shard, min(max(capacity/minShardSize, 1), maxShards))
	c.purge()
	return c
}

func (c *cache) lock(k key) *shard {
	s := &c.shards[int(k[0])%len(c.shards)]
	s.Lock()
	return s
}

// find returns a fresh answer. If there is none, it returns the flight that will
// bring one, and owner's place among its waiters. The starter must make the request.
func (c *cache) find(k key, owner eventloop.Owner) (*answer, *flight, *waiter) {
	s := c.lock(k)
	defer s.Unlock()
	if a := s.get(k, 0); a != nil {
		c.counts.hits.Add(1)
		return a, nil, nil
	}

	w, f := eventloop.NewFuture[*answer](owner), s.flights[k]
	if f == nil {
		c.counts.misses.Add(1)
		f = &flight{key: k, starter: w, waiters: map[*waiter]struct{}{}}
		s.flights[k] = f
	} else {
		c.counts.shared.Add(1)
	}
	f.waiters[w] = struct{}{}
	return nil, f, w
}

// leave cancels the request if w was the last to wait for it.
func (c *cache) leave(f *flight, w *waiter) {
	s := c.lock(f.key)
	delete(f.waiters, w)
	deserted := f.waiters != nil && len(f.waiters) == 0
	if deserted {
		s.unlist(f)
	}
	s.Unlock()
	if deserted {
		f.starter.Loop().Post(func() { f.fetch.Cancel() })
	}
}

// land gives a flight's outcome to its waiters. Call it on the flight's loop.
func (c *cache) land(f *flight, a *answer, err error) {
	s := c.lock(f.key)
	waiters := f.waiters
	f.waiters = nil
	if listed := s.unlist(f); err != nil {
		if stale := s.get(f.key, c.staleAfter); stale != nil {
			c.counts.stale.Add(uint64(len(waiters)))
			a, err = stale, nil
		}
	} else if listed && c.fresh > 0 {
		c.put(s, &entry{f.key, a, time.Now().Add(c.fresh)})
	}
	s.Unlock()

	for w := range waiters {
		settle := func() { w.SetResult(a) }
		if err != nil {
			settle = func() { w.SetError(err) }
		}
		if w.Loop() == f.starter.Loop() {
			settle()
		} else {
			w.Loop().Post(settle)
		}
	}
}

// unlist keeps new connections from joining a flight, and reports whether they could until now.
func (s *shard) unlist(f *flight) bool {
	listed := s.flights[f.key] == f
	if listed {
		delete(s.flights, f.key)
	}
	return listed
}

// get returns an answer, unless it expired more than grace ago.
func (s *shard) get(k key, grace time.Duration) *answer {
	place := s.entries[k]
	if place == nil || time.Since(place.Value.(*entry).expires) >= grace {
		return nil
	}
	s.byUse.MoveToFront(place)
	return place.Value.(*entry).answer
}

func (c *cache) put(s *shard, e *entry) {
	if place := s.entries[e.key]; place != nil {
		place.Value = e
		s.byUse.MoveToFront(place)
		return
	}
	s.entries[e.key] = s.byUse.PushFront(e)
	if c.size.Add(1) > c.capacity {
		delete(s.entries, s.byUse.Remove(s.byUse.Back()).(*entry).key)
		c.size.Add(-1)
	}
}

// purge also unlists the flights, whose answers may be from before the change that it is for.
func (c *cache) purge() (dropped int) {
	for i := range c.shards {
		s := &c.shards[i]
		s.Lock()
		dropped += len(s.entries)
		c.size.Add(-int64(len(s.entries)))
		s.entries, s.flights = map[key]*list.Element{}, map[key]*flight{}
		s.byUse.Init()
		s.Unlock()
	}
	return dropped
}
