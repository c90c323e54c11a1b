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
	staleAfter time.Duration // how long past fresh an answer is used if the request fails
	service    string
	counts     *counts

	size   atomic.Int64
	shards []shard
}

type shard struct {
	sync.Mutex
	entries map[key]*list.Element
	byUse   list.List // of *entry, the most recently used first
	calls   map[key]*call
}

type entry struct {
	key     key
	answer  *answer
	expires time.Time
}

// A call is a request that connections on any loop wait for. It runs on the loop of the first.
type call struct {
	key     key
	starter *waiter
	fetch   *eventloop.Future[*httpclient.Response] // only that loop touches it
	waiters map[*waiter]struct{}                    // under the shard's lock; nil once it is complete
}

type waiter = eventloop.Future[*answer]

func (all *Caches) newCache(service string, capacity int, fresh, staleAfter time.Duration) *cache {
	c := &cache{capacity: int64(capacity), fresh: fresh, staleAfter: staleAfter, service: service, counts: all.countsOf(service)}
	c.shards = make([]shard, min(max(capacity/minShardSize, 1), maxShards))
	c.purge()
	return c
}

func (c *cache) lock(k key) *shard {
	s := &c.shards[int(k[0])%len(c.shards)]
	s.Lock()
	return s
}

// find returns a fresh answer. If there is none, it returns the call that will
// bring one, and a waiter for it. The starter must make the request.
func (c *cache) find(k key, owner eventloop.Owner) (*answer, *call, *waiter) {
	s := c.lock(k)
	defer s.Unlock()
	if a := s.get(k, 0); a != nil {
		c.counts.hits.Add(1)
		return a, nil, nil
	}

	w, pending := eventloop.NewFuture[*answer](owner), s.calls[k]
	if pending == nil {
		c.counts.misses.Add(1)
		pending = &call{key: k, starter: w, waiters: map[*waiter]struct{}{}}
		s.calls[k] = pending
	} else {
		c.counts.shared.Add(1)
	}
	pending.waiters[w] = struct{}{}
	return nil, pending, w
}

// leave cancels the request if w was the last to wait for it.
func (c *cache) leave(pending *call, w *waiter) {
	s := c.lock(pending.key)
	delete(pending.waiters, w)
	unwanted := pending.waiters != nil && len(pending.waiters) == 0
	if unwanted {
		s.remove(pending)
	}
	s.Unlock()
	if unwanted {
		pending.starter.Loop().Post(func() { pending.fetch.Cancel() })
	}
}

// complete gives a call's outcome to its waiters. Call it on the call's loop.
func (c *cache) complete(pending *call, a *answer, err error) {
	s := c.lock(pending.key)
	waiters := pending.waiters
	pending.waiters = nil
	if current := s.remove(pending); err != nil {
		if stale := s.get(pending.key, c.staleAfter); stale != nil {
			c.counts.stale.Add(uint64(len(waiters)))
			a, err = stale, nil
		}
	} else if current && c.fresh > 0 {
		c.put(s, &entry{pending.key, a, time.Now().Add(c.fresh)})
	}
	s.Unlock()

	for w := range waiters {
		deliver := func() { w.SetResult(a) }
		if err != nil {
			deliver = func() { w.SetError(err) }
		}
		if w.Loop() == pending.starter.Loop() {
			deliver()
		} else {
			w.Loop().Post(deliver)
		}
	}
}

// remove keeps new connections from joining a call, and reports whether they could until now.
func (s *shard) remove(pending *call) bool {
	current := s.calls[pending.key] == pending
	if current {
		delete(s.calls, pending.key)
	}
	return current
}

// get returns an answer, unless it expired more than grace ago.
func (s *shard) get(k key, grace time.Duration) *answer {
	element := s.entries[k]
	if element == nil || time.Since(element.Value.(*entry).expires) >= grace {
		return nil
	}
	s.byUse.MoveToFront(element)
	return element.Value.(*entry).answer
}

func (c *cache) put(s *shard, e *entry) {
	if element := s.entries[e.key]; element != nil {
		element.Value = e
		s.byUse.MoveToFront(element)
		return
	}
	s.entries[e.key] = s.byUse.PushFront(e)
	if c.size.Add(1) > c.capacity {
		delete(s.entries, s.byUse.Remove(s.byUse.Back()).(*entry).key)
		c.size.Add(-1)
	}
}

// purge also forgets the calls in flight, whose answers may be out of date too.
func (c *cache) purge() (dropped int) {
	for i := range c.shards {
		s := &c.shards[i]
		s.Lock()
		dropped += len(s.entries)
		c.size.Add(-int64(len(s.entries)))
		s.entries, s.calls = map[key]*list.Element{}, map[key]*call{}
		s.byUse.Init()
		s.Unlock()
	}
	return dropped
}
