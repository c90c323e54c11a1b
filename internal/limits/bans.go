package limits

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"github.com/caddy-ioloop/ioloop/internal/clock"
)

const (
	// shardBans makes room for 262,144 bans at one limit.
	shardBans = 8192
	// evictionSample is among how many bans of a full shard the one that ends first is dropped.
	evictionSample = 8
)

// banned holds when each ban of ban_for ends. One that has ended stays until its client or its room is wanted.
type banned struct{ ends byClient[time.Duration] }

func (b *banned) has(client Key, now time.Duration) bool {
	shard := b.ends.lock(client)
	defer shard.Unlock()
	end, found := shard.values[client]
	if found && end <= now {
		shard.set(client, 0)
	}
	return end > now
}

// add reports false if another loop has just banned the client.
func (b *banned) add(client Key, length, now time.Duration) bool {
	shard := b.ends.lock(client)
	defer shard.Unlock()
	if shard.values[client] > now {
		return false
	}
	if len(shard.values) >= shardBans {
		shard.set(endsSoon(shard.values), 0)
	}
	shard.set(client, now+length)
	return true
}

// endsSoon relies on a map's order being random.
func endsSoon(ends map[Key]time.Duration) (soonest Key) {
	seen := 0
	for client, end := range ends {
		if seen == 0 || end < ends[soonest] {
			soonest = client
		}
		seen++
		if seen == evictionSample {
			break
		}
	}
	return soonest
}

func (b *banned) remove(client Key) {
	shard := b.ends.lock(client)
	defer shard.Unlock()
	shard.set(client, 0)
}

// left returns how long each ban has to go.
func (b *banned) left(now time.Duration) map[Key]time.Duration {
	if b == nil {
		return nil
	}
	left := map[Key]time.Duration{}
	for client, end := range b.ends.each {
		if end > now {
			left[client] = end - now
		}
	}
	return left
}

// A Ban is one that ban_for has made, at one limit.
type Ban struct {
	Client Key
	At     Name
	Until  time.Time

	rules *rules
}

// Bans returns the bans of all limits, in the order of their addresses.
func (r *Registry) Bans() (all []Ban) {
	now := clock.Now()
	for _, l := range r.all() {
		rules := l.rules.Load()
		for client, left := range rules.banned.left(now) {
			all = append(all, Ban{client, l.name, clock.Time(now + left), rules})
		}
	}
	slices.SortFunc(all, func(a, b Ban) int {
		return cmp.Or(a.Client.Range().Compare(b.Client.Range()), cmp.Compare(a.At.Server, b.At.Server), cmp.Compare(a.At.Route, b.At.Route))
	})
	return all
}

// Unban lifts every limit's bans that overlap the ranges, and returns the ranges that had some.
// Those clients get their whole burst again, or their next connection would ban them anew.
func (r *Registry) Unban(ranges []netip.Prefix) (lifted []netip.Prefix) {
	all := r.Bans()
	for _, prefix := range ranges {
		first := KeyOf(prefix.Addr()).Range()
		i, _ := slices.BinarySearchFunc(all, first, func(b Ban, first netip.Prefix) int { return b.Client.Range().Compare(first) })
		from := i
		for ; i < len(all) && all[i].Client.Range().Overlaps(prefix); i++ {
			all[i].rules.each.forgive(all[i].Client, clock.Now())
			all[i].rules.banned.remove(all[i].Client)
		}
		if i > from {
			lifted = append(lifted, prefix)
		}
	}
	return lifted
}
