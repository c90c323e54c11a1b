package limits

import (
	"hash/maphash"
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

// PerClient holds a count for each Key, in shards so that two loops rarely meet. Its zero value is ready.
type PerClient [32]struct {
	sync.Mutex
	open map[Key]int64
}

// Acquire counts one more connection of a client, unless it has limit already.
func (counts *PerClient) Acquire(key Key, limit int64) bool { return counts.add(key, 1, limit) }

// Release undoes one Acquire.
func (counts *PerClient) Release(key Key) { counts.add(key, -1, None) }

func (counts *PerClient) add(client Key, change, limit int64) bool {
	shard := &counts[maphash.Comparable(seed, client)%uint64(len(counts))]
	shard.Lock()
	defer shard.Unlock()
	switch count := shard.open[client] + change; {
	case count > limit:
		return false
	case count == 0:
		delete(shard.open, client)
	case shard.open == nil:
		shard.open = map[Key]int64{client: count}
	default:
		shard.open[client] = count
	}
	return true
}
