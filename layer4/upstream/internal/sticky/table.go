// Package sticky remembers which upstream each client went to.
package sticky

import (
	"crypto/sha256"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddy-ioloop/ioloop/internal/clock"
)

// shards is enough for loops seldom to meet at one lock.
const shards = 64

// A Key stands for a client. Its hash is a strong one, so that nobody can make a text with another's key.
type Key [16]byte

// KeyOf hashes what a client is known by.
func KeyOf(identity []byte) Key {
	sum := sha256.Sum256(identity)
	return Key(sum[:len(Key{})])
}

// A Table maps keys to upstreams' addresses. Any goroutine may use it, once it has limits.
type Table struct {
	ttl, most atomic.Int64
	size      atomic.Int64
	shards    [shards]shard

	// unusedSince has the time of each shard's oldest unused entry, or math.MaxInt64. They are side by side for a scan.
	unusedSince [shards]atomic.Int64
}

type shard struct {
	table *Table

	sync.Mutex
	entries        map[Key]*Entry
	oldest, newest *Entry        // of the unused entries
	unusedSince    *atomic.Int64 // its own of the table's
}

// An Entry is a key's tie to one upstream. A key that moves gets a new Entry, and its earlier connections keep the old one.
type Entry struct {
	key     Key
	address string
	shard   *shard

	// Guarded by the shard's lock.
	holds, open  int32  // connections with and without those that are being dialled
	foreign      int32  // those of them that other processes have
	proven       string // the last address that took a connection of this key
	upstream     any    // while it is held
	unusedSince  time.Duration
	older, newer *Entry
}

// A Memory is what a table knew of a key at one moment. It is zero for a key that is unknown.
type Memory struct {
	Address  string
	Open     bool // the key has a connection open there
	Proven   bool // it has had one
	Upstream any  // what Hold was given, while the key is held

	entry *Entry
}

// New returns an empty table.
func New() *Table {
	t := new(Table)
	for i := range t.shards {
		s := &t.shards[i]
		s.table, s.entries, s.unusedSince = t, map[Key]*Entry{}, &t.unusedSince[i]
		s.unusedSince.Store(math.MaxInt64)
	}
	t.SetLimits(math.MaxInt64, math.MaxInt)
	return t
}

// SetLimits says for how long an unused key is kept, and how many keys there may be. Keys in use are never forgotten.
func (t *Table) SetLimits(ttl time.Duration, most int) {
	t.ttl.Store(int64(ttl))
	t.most.Store(int64(most))
	t.trim()
}

// Len returns the number of keys.
func (t *Table) Len() int {
	for i := range t.shards {
		s := &t.shards[i]
		s.Lock()
		for s.oldest != nil && s.expired(s.oldest) {
			s.forget(s.oldest)
		}
		s.Unlock()
	}
	return int(t.size.Load())
}

func (t *Table) lock(key Key) *shard {
	s := &t.shards[key[0]%shards]
	s.Lock()
	return s
}

// Recall looks a key up.
func (t *Table) Recall(key Key) Memory {
	s := t.lock(key)
	defer s.Unlock()
	e := s.entries[key]
	if e == nil {
		return Memory{}
	}
	if s.expired(e) {
		s.forget(e)
		return Memory{}
	}
	return Memory{Address: e.address, Open: e.open > 0, Proven: e.proven == e.address, Upstream: e.upstream, entry: e}
}

// Hold ties a key to an address for one connection, until [Entry.Release]. It returns nil if what was recalled is no
// longer so, because another connection has moved the key or closed. The caller then chooses again.
func (t *Table) Hold(key Key, recalled Memory, address string, upstream any) *Entry {
	defer t.trim()
	s := t.lock(key)
	defer s.Unlock()
	e := s.entries[key]
	if e != recalled.entry || e != nil && recalled.Open != (e.open > 0) {
		return nil
	}
	e = s.hold(key, address)
	e.upstream = upstream
	return e
}

func (s *shard) hold(key Key, address string) *Entry {
	e := s.entries[key]
	if e != nil && e.address == address {
		if e.holds == 0 {
			s.unlink(e)
		}
		e.holds++
		return e
	}
	moved := &Entry{key: key, address: address, shard: s, holds: 1}
	if e != nil {
		moved.proven = e.proven
		s.forget(e)
	} else if s.oldest != nil && s.expired(s.oldest) { // so the table grows only while all its keys are live
		s.forget(s.oldest)
	}
	s.add(moved)
	return moved
}

// Key returns the entry's.
func (e *Entry) Key() Key { return e.key }

// Opened says that the connection for which e is held has been made.
func (e *Entry) Opened() {
	e.shard.Lock()
	defer e.shard.Unlock()
	e.open++
	e.proven = e.address
}

// Release undoes one Hold, and says whether Opened had followed it.
func (e *Entry) Release(opened bool) {
	s := e.shard
	defer s.table.trim()
	s.Lock()
	defer s.Unlock()
	s.release(e, opened)
}

func (s *shard) release(e *Entry, opened bool) {
	if opened {
		e.open--
	}
	e.holds--
	if e.holds > 0 || s.entries[e.key] != e {
		return
	}
	if e.proven == "" {
		s.remove(e)
		return
	}
	e.address, e.upstream = e.proven, nil // a move that found no upstream is undone
	s.link(e, clock.Now())
}

// trim forgets the longest unused keys, while there are too many.
func (t *Table) trim() {
	for t.size.Load() > t.most.Load() {
		var first *shard
		earliest := int64(math.MaxInt64)
		for i := range t.shards {
			if since := t.unusedSince[i].Load(); since < earliest {
				first, earliest = &t.shards[i], since
			}
		}
		if first == nil {
			return
		}
		first.Lock()
		if first.oldest != nil && t.size.Load() > t.most.Load() {
			first.forget(first.oldest)
		}
		first.Unlock()
	}
}

func (s *shard) expired(e *Entry) bool {
	return e.holds == 0 && clock.Now()-e.unusedSince >= time.Duration(s.table.ttl.Load())
}

func (s *shard) add(e *Entry) {
	s.entries[e.key] = e
	s.table.size.Add(1)
}

func (s *shard) remove(e *Entry) {
	delete(s.entries, e.key)
	s.table.size.Add(-1)
}

func (s *shard) forget(e *Entry) {
	if e.holds == 0 {
		s.unlink(e)
	}
	s.remove(e)
}

// link makes e the newest of the unused entries.
func (s *shard) link(e *Entry, since time.Duration) {
	e.unusedSince, e.older = since, s.newest
	if s.newest != nil {
		s.newest.newer = e
	} else {
		s.setOldest(e)
	}
	s.newest = e
}

func (s *shard) unlink(e *Entry) {
	if e.older != nil {
		e.older.newer = e.newer
	} else {
		s.setOldest(e.newer)
	}
	if e.newer != nil {
		e.newer.older = e.older
	} else {
		s.newest = e.older
	}
	e.older, e.newer = nil, nil
}

func (s *shard) setOldest(e *Entry) {
	s.oldest = e
	if e == nil {
		s.unusedSince.Store(math.MaxInt64)
	} else {
		s.unusedSince.Store(int64(e.unusedSince))
	}
}
