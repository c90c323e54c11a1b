package sharedport

import (
	"fmt"
	"net"
	"net/netip"
	"strings"
	"syscall"

	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/eventloop/drop"
	"github.com/caddy-ioloop/ioloop/internal/caddycompat"
	"github.com/caddy-ioloop/ioloop/internal/server"
	"github.com/caddy-ioloop/ioloop/internal/udphost"
)

// A sharedUDP stands between one of Caddy's UDP sockets and its HTTP/3 server. While the current config
// has the packet wrapper there, a loop reads the socket, and queues for the sites what no route keeps.
//
// Caddy keeps the socket, and what wraps it, for as long as any config has HTTP/3 on the address.
type sharedUDP struct {
	ports   *Ports
	address string // as Caddy spells it
	sites   *sitesConn

	// Ports.udpMu guards these.
	owner  *server.Server // nil while the sites read the socket themselves
	worker *server.Worker

	// Only the loop touches these.
	server   *server.Server // the owner, once its config is active
	serving  *eventloop.DatagramSocket
	sessions server.SharedSessions
	remove   func() // it from the sockets whose sessions move in an upgrade
	exiting  bool
}

// ShareUDP wraps a socket that Caddy has just opened for HTTP/3. Datagrams wait in the kernel until [Ports.ActivateUDP].
func (ps *Ports) ShareUDP(opened net.PacketConn, s *server.Server) net.PacketConn {
	socket, address, err := caddycompat.UDPSocketOf(opened)
	if err != nil {
		return unusableConn{opened, fmt.Errorf("the ioloop packet wrapper cannot be used here: %w", err)}
	}
	u := &sharedUDP{ports: ps, address: address, owner: s}
	u.sessions.HandBack = u.handBack
	u.sites = newSitesConn(socket, u.forget)
	ps.udpMu.Lock()
	defer ps.udpMu.Unlock()
	if ps.siteKeys == nil {
		ps.siteKeys = new(siteKeys)
	}
	ps.udpOpened++
	u.sites.clients.siteKeys, u.sites.clients.socket = ps.siteKeys, ps.udpOpened
	ps.udp[address] = u
	return u.sites
}

// An unusableConn fails the config, which a packet wrapper has no other way to do: quic-go begins by asking for the descriptor.
type unusableConn struct {
	net.PacketConn
	err error
}

func (c unusableConn) SyscallConn() (syscall.RawConn, error) { return nil, c.err }

// forget follows the socket's close.
func (u *sharedUDP) forget() {
	ps := u.ports
	ps.udpMu.Lock()
	defer ps.udpMu.Unlock()
	if ps.udp[u.address] == u {
		delete(ps.udp, u.address)
	}
}

// CanShareUDP reports whether the HTTP/3 socket that is open on an address, such as udp/:443, was wrapped when it was opened.
func (ps *Ports) CanShareUDP(address string) bool {
	ps.udpMu.Lock()
	defer ps.udpMu.Unlock()
	return ps.udp[address] != nil
}

// SharesUDP reports whether the packet wrapper serves an address.
func (ps *Ports) SharesUDP(address string) bool {
	ps.udpMu.Lock()
	defer ps.udpMu.Unlock()
	u := ps.udp[address]
	return u != nil && u.owner != nil
}

// ActivateUDP gives the new clients of those wrapped addresses to s. It is for when a config becomes active.
func (ps *Ports) ActivateUDP(s *server.Server, addresses []string) {
	ps.udpMu.Lock()
	defer ps.udpMu.Unlock()
	for _, address := range addresses {
		u := ps.udp[address]
		if u == nil {
			ps.log.Error("the packet wrapper is not in effect, because HTTP/3 was opened without it; restart Caddy", zap.String("address", address))
			continue
		}
		u.owner = s
		if u.worker == nil {
			u.worker = ps.process.NextWorker()
		}
		u.sites.setQueued(true)
		u.worker.Loop().Post(func() {
			u.server = s
			u.serve()
		})
	}
}

func (u *sharedUDP) serve() {
	if u.server == nil {
		return
	}
	if u.serving == nil {
		serving, err := eventloop.ServeDatagrams(u.worker.Loop(), u.sites.UDPConn, func(flow *eventloop.Flow) { u.sessions.Serve(u.server, flow) })
		if err != nil {
			u.server.RetryServing(u.worker.Loop(), err, u.serve)
			return
		}
		u.serving = serving
		serving.Host().Serve(udphost.SocketOptions{
			Bypass: u.bypass,
			// The rates wait for a handler, as they do for a load balancer's clients.
			Screen: func(peer netip.Addr) bool { return !u.exiting && u.server.Screen(u.worker.Loop(), peer, true) },
		})
		u.remove = u.ports.process.AddUDPSocket(&server.UDPSocket{
			Name: u.address, Worker: u.worker, Serving: serving, Server: func() *server.Server { return u.server },
			Rebound: !strings.HasPrefix(u.address, "fdgram/"),
		})
		if err := serving.Host().SendApart(); err != nil {
			u.ports.log.Info("the packet wrapper's routes send on the socket of HTTP/3, which drops datagrams that are over the MTU; "+
				"to avoid that on an inherited socket, give it SO_REUSEPORT", zap.String("address", u.address), zap.Error(err))
		}
	}
	u.serving.Host().SetDrops(u.server.Drops())
}

// ReleaseUDP is for the end of s's config. On each socket that the next config
// has not taken over, it ends the sessions, and leaves the reading to the sites.
func (ps *Ports) ReleaseUDP(s *server.Server) {
	ps.process.ActivateCurrent()
	ps.eachUDP(s, func(u *sharedUDP) {
		u.owner = nil
		if u.worker != nil {
			u.worker.Do(u.stopServing)
		}
		u.sites.setQueued(false)
	})
}

func (u *sharedUDP) stopServing() {
	if u.serving != nil {
		u.serving.Close()
		u.remove()
	}
	u.server, u.serving = nil, nil
}

// EndSessions is for the drain at exit. The sites' open connections go on, and no new client gets in.
func (ps *Ports) EndSessions(s *server.Server) {
	ps.eachUDP(s, func(u *sharedUDP) {
		if u.worker == nil {
			return
		}
		u.worker.Do(func() { u.exiting = true })
		u.worker.EndSessions()
	})
}

func (ps *Ports) eachUDP(s *server.Server, f func(*sharedUDP)) {
	ps.udpMu.Lock()
	defer ps.udpMu.Unlock()
	for _, u := range ps.udp {
		if u.owner == s {
			f(u)
		}
	}
}

// bypass takes the datagrams of the sites' open connections past the routes, and reports whether nobody else is to get one.
func (u *sharedUDP) bypass(a udphost.Arrival, datagram []byte) bool {
	peer := a.RemoteAddr()
	if u.ports.process.State.Banned(peer.Addr()) {
		return false
	}
	claim := u.sites.clients.claim(peer, datagram, a.HasFlow)
	if claim != eventloop.NotMine {
		u.giveToSites(peer, datagram, a.Control())
	}
	return claim == eventloop.Mine
}

func (u *sharedUDP) handBack(peer netip.AddrPort, datagram, control []byte) {
	u.sites.clients.handedBack(peer, datagram)
	u.giveToSites(peer, datagram, control)
}

func (u *sharedUDP) giveToSites(peer netip.AddrPort, datagram, control []byte) {
	if !u.sites.enqueue(peer, datagram, control) {
		u.server.Drops().Add(drop.QueueFull, 1)
	}
}
