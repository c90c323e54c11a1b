package limits

import (
	"hash/maphash"
	"maps"
	"math"
	"sync"
	"sync/atomic"
)

// None is a limit that is never reached.
const None = math.MaxInt64

// A Count is a number of connections. Its zero value is ready.
type Count struct{ atomic.Int64 }

// Acquire counts one more connection, unless there are limit already. Zero is no limit.
func (c *Count) Acquire(limit int64) bool {
	for {
		n := c.Load()
		if limit > 0 && n >= limit {
			return false
		}
		if c.CompareAndSwap(n, n+1) {
			return true
		}
	}
}

// Release undoes one Acquire.
func (c *Count) Release() { c.Add(-1) }

// A byClient holds a number for each Key, in shards so that two loops rarely meet. Its zero value is ready.
type byClient[T ~int64] [32]clientShard[T]

type clientShard[T ~int64] struct {
	sync.Mutex
	values map[Key]T
}

// lock returns the client's shard, locked.
func (b *byClient[T]) lock(client Key) *clientShard[T] {
	shard := &b[maphash.Comparable(seed, client)%uint64(len(b))]
	shard.Lock()
	return shard
}

// set forgets a client whose number is zero.
func (shard *clientShard[T]) set(client Key, value T) {
	switch {
	case value == 0:
		delete(shard.values, client)
	case shard.values == nil:
		shard.values = map[Key]T{client: value}
	default:
		shard.values[client] = value
	}
}

// each yields from a copy of each shard, so that no loop waits for the caller.
func (b *byClient[T]) each(yield func(Key, T) bool) {
	for i := range b {
		b[i].Lock()
		values := maps.Clone(b[i].values)
		b[i].Unlock()
		for client, value := range values {
			if !yield(client, value) {
				return
			}
		}
	}
}

// PerClient holds a count for each Key. Its zero value is ready.
type PerClient struct{ open byClient[int64] }

// Acquire counts one more connection of a client, unless it has limit already.
func (counts *PerClient) Acquire(key Key, limit int64) bool { return counts.add(key, 1, limit) }

// Release undoes one Acquire.
func (counts *PerClient) Release(key Key) { counts.add(key, -1, None) }

func (counts *PerClient) add(client Key, change, limit int64) bool {
	shard := counts.open.lock(client)
	defer shard.Unlock()
	count := shard.values[client] + change
	if count > limit {
		return false
	}
	shard.set(client, count)
	return true
}
