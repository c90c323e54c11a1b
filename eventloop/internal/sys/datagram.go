package sys

import (
	"net/netip"
	"strconv"
)

// The kernel's limits on one send of several datagrams.
const (
	MaxSegments    = 64
	MaxJoinedBytes = 65000 // leaves room for the headers of either IP version
)

// A Path is the two ends of a datagram. It has no pointers and no padding, so it is cheap to keep, compare and hash.
type Path struct {
	remote, local         [16]byte
	zone                  uint32 // the interface of a link-local peer
	remotePort, localPort uint16
}

// NewPath returns the path between two addresses.
func NewPath(remote, local netip.AddrPort) Path {
	p := Path{remote: remote.Addr().As16(), local: local.Addr().As16(), remotePort: remote.Port(), localPort: local.Port()}
	if zone := remote.Addr().Zone(); zone != "" {
		p.zone = zoneIndex(zone)
	}
	return p
}

// Remote returns the peer's address, without a zone.
func (p *Path) Remote() netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom16(p.remote).Unmap(), p.remotePort)
}

// ZonedRemote is Remote with the zone that NewPath takes.
func (p *Path) ZonedRemote() netip.AddrPort {
	if p.zone == 0 {
		return p.Remote()
	}
	return netip.AddrPortFrom(p.Remote().Addr().WithZone(strconv.Itoa(int(p.zone))), p.remotePort)
}

// Local returns the address that the peer sends to.
func (p *Path) Local() netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom16(p.local).Unmap(), p.localPort)
}

// SamePeer reports whether both paths lead to one address and port.
func (p *Path) SamePeer(other *Path) bool {
	return p.remote == other.remote && p.remotePort == other.remotePort
}

// A Message is one datagram, or several from one peer that the kernel has joined.
type Message struct {
	Path      Path
	Data      []byte
	Control   []byte
	Segment   int // the size of each datagram; the last may be shorter
	Truncated bool
	Broadcast bool // or multicast; known only on a wildcard socket
}

// Addressing says which of a Path's addresses a send must name.
type Addressing uint8

// A connected socket knows both addresses, a bound one its own, and a wildcard one neither.
const (
	Connected Addressing = iota
	Bound
	Wildcard
)

// The sizes of a ReceiveBatch and a SendBatch, in messages.
const (
	ReceiveBatchSize = 32
	SendBatchSize    = 256
)
