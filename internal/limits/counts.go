// Package limits counts a server's connections, in all and for each client, for all loops together.
package limits

import (
	"hash/maphash"
	"math"
	"net/netip"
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

// Key returns the address under which a client is counted: its own or, for IPv6, that of its /64.
func Key(client netip.Addr) netip.Addr {
	const hostNetworkBits = 64
	if client.Is6() {
		return netip.PrefixFrom(client, hostNetworkBits).Masked().Addr()
	}
	return client
}

// PerClient holds a count for each Key, in shards so that two loops rarely meet. Its zero value is ready.
type PerClient [32]struct {
	sync.Mutex
	open map[netip.Addr]int64
}

var shardSeed = maphash.MakeSeed()

// Acquire counts one more connection of a client, unless it has limit already.
func (counts *PerClient) Acquire(key netip.Addr, limit int64) bool { return counts.add(key, 1, limit) }

// Release undoes one Acquire.
func (counts *PerClient) Release(key netip.Addr) { counts.add(key, -1, None) }

func (counts *PerClient) add(client netip.Addr, change, limit int64) bool {
	shard := &counts[maphash.Comparable(shardSeed, client)%uint64(len(counts))]
	shard.Lock()
	defer shard.Unlock()
	switch count := shard.open[client] + change; {
	case count > limit:
		return false
	case count == 0:
		delete(shard.open, client)
	case shard.open == nil:
		shard.open = map[netip.Addr]int64{client: count}
	default:
		shard.open[client] = count
	}
	return true
}
