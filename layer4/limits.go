package layer4

import (
	"errors"
	"hash/maphash"
	"math"
	"net/netip"
	"sync"

	"github.com/caddyserver/caddy/v2"
	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/eventloop"
)

var (
	errServerFull = errors.New("the server has reached max_connections")
	errClientFull = errors.New("the client has reached max_connections_per_ip")
)

// A Prelude is a handler that only leads to others, by reading the client's
// address, terminating TLS or choosing among routes. A limit that has to wait until
// the client is known, or until a listener wrapper keeps the connection, applies
// at the first handler that is not a Prelude.
type Prelude interface {
	Prelude()
}

// ExpectForwardedClients keeps max_connections_per_ip from counting a load balancer.
// Call it from the Provision of a Prelude that calls [Conn.SetAddrs].
func ExpectForwardedClients(ctx caddy.Context) {
	if s, ok := ctx.Value(serverKey{}).(*Server); ok {
		s.forwarded = true
	}
}

// SetAddrs replaces both addresses, for a connection that came through another
// proxy. It closes the connection if that client is over its limit.
func (c *Conn) SetAddrs(remote, local netip.AddrPort) {
	c.Stream.SetAddrs(remote, local)
	c.forwarded = true
	if c.admission != uncounted {
		c.uncountClient()
		c.admission = countedForServer
		c.countUpTo(countedForClient)
	}
}

// An admission says which limits a connection has passed.
type admission uint8

const (
	uncounted admission = iota
	countedForServer
	countedForClient
)

// countUpTo applies the limits that the connection has yet to pass, and resets it if it is over one.
func (c *Conn) countUpTo(wanted admission) {
	state := c.server.state
	if c.admission == uncounted {
		if !state.takePlace() {
			c.refuse(errServerFull)
			return
		}
		c.admission = countedForServer
	}
	if c.admission < wanted {
		if limit := state.maxPerClient.Load(); limit > 0 && !c.countClient(limit) {
			c.refuse(errClientFull)
			return
		}
		c.admission = countedForClient
	}
}

func (c *Conn) refuse(why error) {
	c.Abort(eventloop.CauseOverLimit, why)
	if entry := Log().Check(zap.WarnLevel, why.Error()); entry != nil {
		entry.Write(c.LogField())
	}
}

func (c *Conn) uncount() {
	if c.admission != uncounted {
		c.server.state.places.Add(-1)
		c.uncountClient()
	}
}

func (s *serverState) takePlace() bool {
	for {
		taken := s.places.Load()
		if limit := s.maxPlaces.Load(); limit > 0 && taken >= limit {
			return false
		}
		if s.places.CompareAndSwap(taken, taken+1) {
			return true
		}
	}
}

// countedAs is the key of the Conn's value that holds the address under which it is counted.
type countedAs struct{}

// countClient reports false if the client has limit connections already. A Unix socket's clients are not counted.
func (c *Conn) countClient(limit int64) bool {
	const hostNetworkBits = 64
	client := c.RemoteAddr().Addr()
	if !client.IsValid() || c.Value(countedAs{}) != nil {
		return true
	}
	if client.Is6() {
		client = netip.PrefixFrom(client, hostNetworkBits).Masked().Addr()
	}
	if !c.server.state.clients.add(client, 1, limit) {
		return false
	}
	c.SetValue(countedAs{}, client)
	return true
}

func (c *Conn) uncountClient() {
	if client, ok := c.Value(countedAs{}).(netip.Addr); ok {
		c.server.state.clients.add(client, -1, noLimit)
		c.SetValue(countedAs{}, nil)
	}
}

// countOpenClients is for a reload that turns max_connections_per_ip on: without it, clients are not counted.
func (s *serverState) countOpenClients() {
	for _, w := range allWorkers() {
		w.eachConn(func(c *Conn) {
			if c.server.state == s && c.admission == countedForClient {
				c.countClient(noLimit)
			}
		})
	}
}

const noLimit = math.MaxInt64

// clientCounts are shared by all loops, in shards so that two rarely meet.
type clientCounts [32]struct {
	sync.Mutex
	open map[netip.Addr]int64
}

var shardSeed = maphash.MakeSeed()

// add changes a client's count, unless that would put it over limit.
func (counts *clientCounts) add(client netip.Addr, change, limit int64) bool {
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
