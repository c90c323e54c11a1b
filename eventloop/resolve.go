package eventloop

import (
	"cmp"
	"context"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"time"
)

const (
	nameLifetime = 2 * time.Second // package net does not tell a record's own
	maxNames     = 4096
)

// A nameCache resolves host names off the loop. Dials to one name share a lookup,
// which is cancelled when the last of them leaves.
type nameCache struct {
	known   map[string]knownName
	pending map[string]*nameLookup
}

type knownName struct {
	addresses []netip.Addr
	expires   time.Duration
}

type nameLookup struct {
	answer  *Future[[]netip.Addr]
	waiters int
}

func (c *nameCache) resolve(owner Owner, host string) *Future[[]netip.Addr] {
	l := owner.Loop()
	mine := NewFuture[[]netip.Addr](owner)
	if name, ok := c.known[host]; ok && l.clock < name.expires {
		mine.SetResult(name.addresses)
		return mine
	}
	shared := c.pending[host]
	if shared == nil || shared.answer.Done() {
		shared = c.start(l, host)
	}
	shared.waiters++
	shared.answer.AddDoneCallback(mine.complete)
	mine.AddDoneCallback(func([]netip.Addr, error) {
		if shared.waiters--; shared.waiters == 0 {
			shared.answer.Cancel()
		}
	})
	return mine
}

func (c *nameCache) start(l *Loop, host string) *nameLookup {
	if c.pending == nil {
		c.pending = map[string]*nameLookup{}
	}
	lookup := &nameLookup{answer: NewFuture[[]netip.Addr](l)}
	c.pending[host] = lookup

	ctx, cancel := context.WithCancel(context.Background())
	lookup.answer.AddDoneCallback(func(addresses []netip.Addr, err error) {
		cancel()
		if c.pending[host] == lookup {
			delete(c.pending, host)
		}
		if err != nil {
			return
		}
		if c.known == nil || len(c.known) >= maxNames {
			c.known = map[string]knownName{}
		}
		c.known[host] = knownName{addresses, l.clock + nameLifetime}
	})
	resolver := cmp.Or(l.options.Resolver, net.DefaultResolver) // a nil Resolver would ignore the program's own default
	go func() {
		addresses, err := lookUp(ctx, resolver, host)
		l.Post(func() { lookup.answer.complete(addresses, err) })
	}()
	return lookup
}

// lookUp returns a host's addresses in the resolver's order of preference, but with the two families taking turns.
func lookUp(ctx context.Context, resolver *net.Resolver, host string) ([]netip.Addr, error) {
	found, err := resolver.LookupIPAddr(ctx, host)
	if err != nil {
		return nil, err
	}
	addresses := make([]netip.Addr, len(found))
	for i, address := range found {
		if device, err := net.InterfaceByName(address.Zone); err == nil {
			address.Zone = strconv.Itoa(device.Index)
		}
		ip, _ := netip.AddrFromSlice(address.IP)
		addresses[i] = ip.Unmap().WithZone(address.Zone)
	}
	for i := 1; i < len(addresses); i++ {
		other := slices.IndexFunc(addresses[i:], func(ip netip.Addr) bool { return ip.Is4() != addresses[i-1].Is4() })
		if other > 0 {
			moved := addresses[i+other]
			copy(addresses[i+1:], addresses[i:i+other])
			addresses[i] = moved
		}
	}
	return addresses, nil
}
