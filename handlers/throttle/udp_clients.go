package throttle

import (
	"hash/maphash"
	"net/netip"
	"sync"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/clock"
	"github.com/caddy-ioloop/ioloop/internal/udphost"
	"github.com/caddy-ioloop/ioloop/layer4"
)

const clientShards = 64

// udpClients keeps what each UDP client has used, while it has a session and until its buckets are full again.
type udpClients struct {
	seed   maphash.Seed
	shards [clientShards]clientShard
}

type clientShard struct {
	sync.Mutex
	byAddress map[netip.AddrPort]*udpClient
}

func newUDPClients() *udpClients { return &udpClients{seed: maphash.MakeSeed()} }

// join returns a session's client.
func (all *udpClients) join(s *layer4.Session, l *limits) *udpClient {
	address := s.RemoteAddr()
	shard := &all.shards[maphash.Comparable(all.seed, address)%clientShards]
	shard.Lock()
	defer shard.Unlock()
	c := shard.byAddress[address]
	if c == nil {
		c = new(udpClient)
		c.read.own.limit, c.read.total = l.read.each, l.read.total
		c.write.own.limit, c.write.total = l.write.each, l.write.total
		if shard.byAddress == nil {
			shard.byAddress = map[netip.AddrPort]*udpClient{}
		}
		shard.byAddress[address] = c
	}
	c.sessions++
	loop := s.Loop()
	s.OnClose(func(eventloop.Cause, error) { shard.leave(loop, address, c) })
	return c
}

func (shard *clientShard) leave(loop *eventloop.Loop, address netip.AddrPort, c *udpClient) {
	shard.Lock()
	defer shard.Unlock()
	c.sessions--
	if !c.expiring {
		shard.expire(loop, address, c)
	}
}

// expire forgets a client that has no session, once that changes nothing, or at once if there are too many. Call it with the lock.
func (shard *clientShard) expire(loop *eventloop.Loop, address netip.AddrPort, c *udpClient) {
	c.expiring = false
	if c.sessions > 0 {
		return
	}
	wait := c.settledAt() - clock.Now()
	if wait <= 0 || len(shard.byAddress) > udphost.MaxFlows/clientShards {
		delete(shard.byAddress, address)
		return
	}
	c.expiring = true
	eventloop.CallLater(loop, wait, func() {
		shard.Lock()
		defer shard.Unlock()
		shard.expire(loop, address, c)
	})
}
