package sharedport

import (
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/clock"
	"github.com/caddy-ioloop/ioloop/internal/quicwire"
)

const (
	// siteMemory is twice the silence after which Caddy ends a QUIC connection.
	siteMemory = time.Minute
	// helloMemory is the time that Caddy gives a handshake.
	helloMemory = 10 * time.Second

	quicFixedBit = 0x40 // quic-go takes no short header without it
)

// siteClients tells the datagrams of the sites' open connections from others, by what passes a shared
// socket. Forgetting one costs little: its datagrams meet the routes again, and come back unless one keeps them.
type siteClients struct {
	*siteKeys
	socket uint64       // tells its keys from other sockets'
	idSize atomic.Int32 // of the sites' connection IDs, which a short header does not give
}

// siteKeys serve all sockets. The two sets are apart so that clients, who choose the IDs that they send, cannot displace the ports.
type siteKeys struct {
	ports recentSet[siteKey] // to which the sites have sent
	ids   recentSet[siteKey]
}

// A siteKey has the client's address even with an ID, so that no client has a say in where another's datagrams go.
type siteKey struct {
	socket uint64
	ip     [16]byte
	port   uint16
	kind   idKind
	id     quicwire.ID
}

type idKind uint8

const (
	sitesID   idKind = iota // surely of a connection to the sites
	unclearID               // seen from a port that has a session too
	helloID                 // made up by a client whose hello has passed the routes
)

func (c *siteClients) portKey(peer netip.AddrPort) siteKey {
	return siteKey{socket: c.socket, ip: peer.Addr().As16(), port: peer.Port()}
}

// idKey leaves out the port, which a NAT may change.
func (c *siteClients) idKey(peer netip.AddrPort, kind idKind, id []byte) siteKey {
	return siteKey{socket: c.socket, ip: peer.Addr().As16(), kind: kind, id: quicwire.NewID(id)}
}

// sent notes a datagram from the sites. Any goroutine may call it.
func (c *siteClients) sent(peer netip.AddrPort, datagram []byte) {
	now := clock.Now()
	if !quicwire.IsShort(datagram) {
		h, ok := quicwire.ParseHeader(datagram)
		if !ok || h.Type == quicwire.Retry { // there is no connection yet
			return
		}
		c.idSize.Store(int32(len(h.Source)))
		c.ids.add(c.idKey(peer, sitesID, h.Source), now)
	}
	c.ports.add(c.portKey(peer), now)
}

// handedBack notes a datagram that no route has kept, so that the rest of its connection need not meet them.
func (c *siteClients) handedBack(peer netip.AddrPort, datagram []byte) {
	now := clock.Now()
	if h, ok := quicwire.ParseHeader(datagram); ok && h.Type == quicwire.Initial {
		c.ids.add(c.idKey(peer, helloID, h.Destination), now)
	} else if id, ok := c.shortID(datagram); ok && c.ports.has(c.portKey(peer), now, siteMemory) {
		c.ids.add(c.idKey(peer, sitesID, id), now)
	}
}

func (c *siteClients) shortID(datagram []byte) (id []byte, ok bool) {
	size := int(c.idSize.Load())
	if size == 0 || len(datagram) <= size || !quicwire.IsShort(datagram) || datagram[0]&quicFixedBit == 0 {
		return nil, false
	}
	return datagram[1:][:size], true
}

// claim says MaybeMine of a datagram that both the sites and the routes are to get. Whoever cannot decrypt it drops it.
func (c *siteClients) claim(peer netip.AddrPort, datagram []byte, hasSession func() bool) eventloop.Claim {
	now := clock.Now()
	id, isShort := c.shortID(datagram)
	if !isShort {
		return c.claimLong(peer, datagram, hasSession, now)
	}
	ours, unclear := c.idKey(peer, sitesID, id), c.idKey(peer, unclearID, id)
	switch {
	case c.ids.has(ours, now, siteMemory):
	case c.ids.has(unclear, now, siteMemory):
		c.ids.add(unclear, now)
		return eventloop.MaybeMine
	case !c.ports.has(c.portKey(peer), now, siteMemory):
		return eventloop.NotMine
	case hasSession(): // later IDs are agreed under encryption
		c.ids.add(unclear, now)
		return eventloop.MaybeMine
	}
	c.ids.add(ours, now)
	return eventloop.Mine
}

func (c *siteClients) claimLong(peer netip.AddrPort, datagram []byte, hasSession func() bool, now time.Duration) eventloop.Claim {
	h, ok := quicwire.ParseHeader(datagram)
	if !ok {
		return eventloop.NotMine
	}
	if c.ids.has(c.idKey(peer, helloID, h.Destination), now, helloMemory) {
		return eventloop.Mine
	}
	ours := c.ids.has(c.idKey(peer, sitesID, h.Destination), now, siteMemory)
	switch {
	case !ours && !c.ports.has(c.portKey(peer), now, siteMemory), quicwire.CanOpen(datagram): // that one opens a connection
		return eventloop.NotMine
	case !ours && hasSession():
		return eventloop.MaybeMine
	}
	return eventloop.Mine
}
