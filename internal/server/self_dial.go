package server

import (
	"net"
	"net/netip"
	"slices"

	"github.com/caddy-ioloop/ioloop/layer4"
)

// ListensOn implements layer4.Origin.
func (c *connection) ListensOn(address netip.AddrPort) bool {
	return c.server.listensOn(address, c.Stream, false)
}

// listensOn asks the client's socket, which may cost a system call, only if the server listens on that port.
func (s *Settings) listensOn(address netip.AddrPort, socket layer4.Socket, udp bool) bool {
	listening := s.Addresses
	onPort := func(a Address) bool { return a.endpoint.port == uint(address.Port()) || a.endpoint.isInherited() }
	if len(listening) > 0 && !slices.ContainsFunc(listening, onPort) {
		return false
	}
	own, ip := socket.LocalAddr(), address.Addr().Unmap().WithZone("")
	if own.Port() != address.Port() {
		return false
	}
	switch ip { // as Linux reads these
	case netip.IPv4Unspecified():
		ip = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	case netip.IPv6Unspecified():
		ip = netip.IPv6Loopback()
	}
	dialled := endpoint{ip: ip, port: uint(address.Port()), v4: ip.Is4(), v6: ip.Is6(), udp: udp}
	reached := func(a Address) bool {
		return a.endpoint.overlaps(dialled) && (a.endpoint.ip.IsValid() || s.Process.isHostAddr(ip))
	}
	return ip == own.Addr() || slices.ContainsFunc(listening, reached)
}

// ListensOnPath implements layer4.Origin.
func (c *connection) ListensOnPath(path string) bool {
	spelled := func(a Address) bool { return a.IsUnixNetwork() && (a.endpoint.path == path || a.Host == path) }
	return slices.ContainsFunc(c.server.Addresses, spelled) && !c.Stream.LocalAddr().IsValid()
}

// noteHostAddrs is done once for a config, because asking would block a loop.
func (p *Process) noteHostAddrs() {
	var ips []netip.Addr
	found, _ := net.InterfaceAddrs() // without them, loopback and a connection's own address are still known
	for _, address := range found {
		if prefix, err := netip.ParsePrefix(address.String()); err == nil {
			ips = append(ips, prefix.Addr())
		}
	}
	p.hostAddrs.Store(&ips)
}

func (p *Process) isHostAddr(ip netip.Addr) bool {
	return ip.IsLoopback() || slices.Contains(*p.hostAddrs.Load(), ip)
}
