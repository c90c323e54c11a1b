package process

import (
	"container/list"
	"errors"
	"net"
	"net/netip"
	"reflect"
	"sync"
	"syscall"

	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/layer4"
)

// A sharedUDP stands between one of Caddy's UDP sockets and its HTTP/3 server. While the current config
// has the packet wrapper there, a loop reads the socket, and queues for the sites what no route keeps.
//
// Caddy keeps the socket, and what wraps it, for as long as any config has HTTP/3 on the address.
type sharedUDP struct {
	address string // as Caddy spells it
	sites   *sitesConn

	// The lock of sharedUDPs guards these.
	owner  *Server // nil while the sites read the socket themselves
	worker *worker

	// Only the loop touches these.
	server    *Server // the owner, once its config is active
	serving   *eventloop.DatagramSocket
	undecided list.List // of *sharedSession, oldest first
	exiting   bool
}

var sharedUDPs = struct {
	sync.Mutex
	byAddress map[string]*sharedUDP
}{byAddress: map[string]*sharedUDP{}}

// ShareUDP wraps a socket that Caddy has just opened for HTTP/3. Datagrams wait in the kernel until [Server.ActivateUDP].
func ShareUDP(opened net.PacketConn, server *Server) net.PacketConn {
	socket, address, err := udpSocketOf(opened)
	if err != nil {
		return unusableConn{opened, err}
	}
	u := &sharedUDP{address: address, owner: server}
	u.sites = newSitesConn(socket, u.forget)
	sharedUDPs.Lock()
	defer sharedUDPs.Unlock()
	sharedUDPs.byAddress[address] = u
	return u.sites
}

// udpSocketOf looks inside Caddy's socket, whose type is not exported.
func udpSocketOf(opened net.PacketConn) (socket *net.UDPConn, address string, err error) {
	if wrapper, ok := opened.(interface{ Unwrap() net.PacketConn }); ok {
		socket, _ = wrapper.Unwrap().(*net.UDPConn)
	}
	if outer := reflect.ValueOf(opened); socket != nil && outer.Kind() == reflect.Struct && outer.FieldByName("lnKey").Kind() == reflect.String {
		return socket, outer.FieldByName("lnKey").String(), nil
	}
	return nil, "", errors.New("the ioloop packet wrapper finds no UDP socket here; use it on UDP addresses only, and build with the Caddy in ioloop's go.mod")
}

// An unusableConn fails the config, which a packet wrapper has no other way to do: quic-go begins by asking for the descriptor.
type unusableConn struct {
	net.PacketConn
	err error
}

func (c unusableConn) SyscallConn() (syscall.RawConn, error) { return nil, c.err }

// forget follows the socket's close.
func (u *sharedUDP) forget() {
	sharedUDPs.Lock()
	defer sharedUDPs.Unlock()
	if sharedUDPs.byAddress[u.address] == u {
		delete(sharedUDPs.byAddress, u.address)
	}
}

// CanShareUDP reports whether the HTTP/3 socket that is open on an address, such as udp/:443, was wrapped when it was opened.
func CanShareUDP(address string) bool {
	sharedUDPs.Lock()
	defer sharedUDPs.Unlock()
	return sharedUDPs.byAddress[address] != nil
}

// SharesUDP reports whether the packet wrapper serves an address.
func SharesUDP(address string) bool {
	sharedUDPs.Lock()
	defer sharedUDPs.Unlock()
	u := sharedUDPs.byAddress[address]
	return u != nil && u.owner != nil
}

// ActivateUDP gives the new clients of those wrapped addresses to s. It is for [Config.OnActive].
func (s *Server) ActivateUDP(addresses []string) {
	sharedUDPs.Lock()
	defer sharedUDPs.Unlock()
	for _, address := range addresses {
		u := sharedUDPs.byAddress[address]
		if u == nil {
			logger.Error("the packet wrapper is not in effect, because HTTP/3 was opened without it; restart Caddy", zap.String("address", address))
			continue
		}
		if u.owner = s; u.worker == nil {
			u.worker = allWorkers()[singleSockets%len(layer4.Loops())]
			singleSockets++
		}
		u.sites.setQueued(true)
		u.worker.loop.Post(func() {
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
		serving, err := eventloop.ServeDatagrams(u.worker.loop, u.sites.UDPConn, u.serveSession)
		if err != nil {
			retryServing(u.worker.loop, u.server, err, u.serve)
			return
		}
		u.serving = serving
		serving.SetLimits(0, 0)
		serving.SetBypass(u.bypass)
		// The rates wait for a handler, as they do for a load balancer's clients.
		serving.SetScreen(func(peer netip.Addr) bool { return !u.exiting && u.server.screen(u.worker.loop, peer, true) })
		if err := serving.SendApart(); err != nil {
			logger.Info("the packet wrapper's routes send on the socket of HTTP/3, which drops datagrams that are over the MTU; "+
				"to avoid that on an inherited socket, give it SO_REUSEPORT", zap.String("address", u.address), zap.Error(err))
		}
	}
	u.serving.SetDrops(&u.server.state.drops)
}

// ReleaseUDP is for the end of s's config. On each socket that the next config
// has not taken over, it ends the sessions, and leaves the reading to the sites.
func (s *Server) ReleaseUDP() {
	activateSuccessor()
	s.eachUDP(func(u *sharedUDP) {
		if u.owner = nil; u.worker != nil {
			u.worker.do(u.stopServing)
		}
		u.sites.setQueued(false)
	})
}

func (u *sharedUDP) stopServing() {
	if u.serving != nil {
		u.serving.Close()
	}
	u.server, u.serving = nil, nil
}

// EndSessions is for the drain at exit. The sites' open connections go on, and no new client gets in.
func (s *Server) EndSessions() {
	s.eachUDP(func(u *sharedUDP) {
		if u.worker == nil {
			return
		}
		u.worker.do(func() { u.exiting = true })
		u.worker.eachConn(func(c client) {
			if c.known().IsDatagram() {
				c.Reset(eventloop.CauseShutdown, nil)
			}
		})
	})
}

func (s *Server) eachUDP(f func(*sharedUDP)) {
	sharedUDPs.Lock()
	defer sharedUDPs.Unlock()
	for _, u := range sharedUDPs.byAddress {
		if u.owner == s {
			f(u)
		}
	}
}

// bypass takes the datagrams of the sites' open connections past the routes, and reports whether nobody else is to get one.
func (u *sharedUDP) bypass(a eventloop.Arrival, datagram []byte) bool {
	peer := a.RemoteAddr()
	if Bans.Has(peer.Addr()) {
		return false
	}
	claim := u.sites.clients.claim(peer, datagram, a.HasFlow)
	if claim != eventloop.NotMine {
		u.giveToSites(peer, datagram, a.Control())
	}
	return claim == eventloop.Mine
}

func (u *sharedUDP) giveToSites(peer netip.AddrPort, datagram, control []byte) {
	if !u.sites.enqueue(peer, datagram, control) {
		u.server.state.drops.Add(eventloop.DropQueueFull, 1)
	}
}
