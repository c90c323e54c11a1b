package sticky

import (
	"cmp"
	"slices"
	"time"

	"github.com/caddy-ioloop/ioloop/internal/clock"
)

// A Record is an entry as one process tells another of it.
type Record struct {
	Key     []byte
	Address string
	Unused  time.Duration
}

// Export returns the keys that have had a connection.
func (t *Table) Export() []Record {
	records := make([]Record, 0, t.size.Load())
	t.each(func(e *Entry) {
		r := Record{Key: e.key[:], Address: e.proven}
		if e.holds == 0 {
			r.Unused = clock.Now() - e.unusedSince
		}
		if r.Address != "" {
			records = append(records, r)
		}
	})
	return records
}

// Import adds another process's keys. A key that the table has already stays as it is.
func (t *Table) Import(records []Record) {
	slices.SortFunc(records, func(a, b Record) int { return cmp.Compare(b.Unused, a.Unused) })
	now := clock.Now()
	for _, r := range records {
		if len(r.Key) != len(Key{}) {
			continue
		}
		key := Key(r.Key)
		s := t.lock(key)
		if s.entries[key] == nil {
			e := &Entry{key: key, address: r.Address, proven: r.Address, shard: s}
			s.add(e)
			s.link(e, now-r.Unused)
		}
		s.Unlock()
	}
}

// EachOpen calls f for each key that has a connection open in this process. It must not use the table.
func (t *Table) EachOpen(f func(key Key, address string)) {
	t.each(func(e *Entry) {
		if e.open > e.foreign {
			f(e.key, e.address)
		}
	})
}

// AddForeign counts connections that another process has opened for a key, or with a negative delta has closed.
// It does nothing if the key has moved since.
func (t *Table) AddForeign(key Key, address string, delta int) {
	s := t.lock(key)
	defer s.Unlock()
	if e := s.entries[key]; e != nil && e.address != address {
		return
	}
	for range delta {
		e := s.hold(key, address)
		e.open++
		e.foreign++
		e.proven = address
	}
	for range -delta {
		if e := s.entries[key]; e != nil && e.foreign > 0 {
			e.foreign--
			s.release(e, true)
		}
	}
}

func (t *Table) each(f func(*Entry)) {
	for i := range t.shards {
		s := &t.shards[i]
		s.Lock()
		for _, e := range s.entries {
			f(e)
		}
		s.Unlock()
	}
}
