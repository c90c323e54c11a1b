package server

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/caddyserver/caddy/v2"
	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/udphost"
)

const serveRetry = time.Second

// A datagramGroup is the UDP sockets of one address, each on a loop of its own. The kernel gives a
// client to one by a hash over all, so they never change while the address is bound: that would move clients.
type datagramGroup []*datagramSocket

type datagramSocket struct {
	worker   *Worker
	server   *atomic.Pointer[Server]
	endpoint endpoint
	index    int  // in its group
	fresh    bool // bound for us, so nobody has read it before

	// Once it is open, only the loop touches these.
	opened  net.PacketConn // by Caddy, until the loop reads it
	source  syscall.Conn
	serving *eventloop.DatagramSocket
	remove  func() // it from those whose sessions move in an upgrade
}

// openDatagramGroup binds an address for a config with so many loops. Datagrams wait in the kernel until serve.
func (p *Process) openDatagramGroup(ctx caddy.Context, address Address, loops int, server *atomic.Pointer[Server]) (group datagramGroup, err error) {
	workers := p.allWorkers()[:loops]
	if address.oneSocket || isBroadcast(address.endpoint.ip) {
		workers = []*Worker{p.nextWorker(loops)}
	}
	var config net.ListenConfig
	if ip := address.endpoint.ip; !ip.IsValid() || ip.IsUnspecified() || ip.IsMulticast() { // Go binds the wildcard for that
		config.Control = wantPacketInfo
	}
	for _, w := range workers {
		opened, err := address.Listen(ctx, 0, config)
		if err != nil {
			group.close()
			return nil, err
		}
		s := &datagramSocket{worker: w, server: server, endpoint: address.endpoint, index: len(group), fresh: true, opened: opened.(net.PacketConn)}
		group = append(group, s)
		if wrapper, ok := opened.(interface{ Unwrap() net.PacketConn }); ok {
			opened = wrapper.Unwrap()
		}
		s.source, _ = opened.(syscall.Conn)
		if s.source == nil {
			group.close()
			return nil, fmt.Errorf("this version of Caddy hides the socket of %s; build with the version in ioloop's go.mod", address.String())
		}
	}
	return group, nil
}

// isBroadcast reports whether all that comes to an address is broadcast, of which each socket would get a copy.
func isBroadcast(ip netip.Addr) bool {
	if !ip.Is4() {
		return false
	}
	own, _ := net.InterfaceAddrs() // without them, only the address of all networks is known
	return ip == netip.AddrFrom4([4]byte{255, 255, 255, 255}) || slices.ContainsFunc(own, func(address net.Addr) bool {
		network, err := netip.ParsePrefix(address.String())
		return err == nil && network.Bits() < 31 && network.Contains(ip) && !network.Contains(ip.Next())
	})
}

// serve follows each change of the server.
func (group datagramGroup) serve() {
	for _, s := range group {
		s.worker.loop.Post(s.serve)
	}
}

func (s *datagramSocket) serve() {
	if s.opened != nil {
		serving, err := eventloop.ServeDatagrams(s.worker.loop, s.source, func(flow *eventloop.Flow) { s.server.Load().serveSession(flow) })
		if err != nil {
			s.server.Load().RetryServing(s.worker.loop, err, s.serve)
			return
		}
		s.serving = serving
		serving.Host().Serve(udphost.SocketOptions{Screen: s.screen, Fresh: s.fresh, SkipBroadcasts: s.index > 0})
		s.remove = s.worker.process.AddUDPSocket(&UDPSocket{Name: s.name(), Worker: s.worker, Serving: serving, Server: s.server.Load})
		s.closeOpened() // or each datagram would wake Go's own poller too
	}
	if s.serving != nil {
		s.serving.Host().SetDrops(s.server.Load().Drops())
	}
}

func (s *datagramSocket) name() string {
	e := s.endpoint
	return fmt.Sprintln(e.path, e.ip, e.port, e.v4, e.v6, s.index)
}

func (s *datagramSocket) screen(peer netip.Addr) bool {
	server := s.server.Load()
	return server.Screen(s.worker.loop, peer, server.MayForward(peer))
}

// RetryServing logs that a UDP socket cannot be read, and calls serve again later.
func (s *Settings) RetryServing(loop *eventloop.Loop, trouble error, serve func()) {
	s.Process.log.Error("cannot read a UDP socket, and will keep trying", zap.String("server", s.Name), zap.Error(trouble))
	eventloop.CallLater(loop, serveRetry, serve)
}

func (s *datagramSocket) closeOpened() {
	if s.opened != nil {
		_ = s.opened.Close()
		s.opened, s.source = nil, nil
	}
}

// close ends the sockets' sessions too. It does not wait for the loops.
func (group datagramGroup) close() {
	for _, s := range group {
		s.worker.loop.Post(func() {
			s.closeOpened()
			if s.serving != nil {
				s.serving.Close()
				s.remove()
			}
		})
	}
}

// descriptor is valid until the socket is closed.
func (s *datagramSocket) descriptor() (int, error) {
	found := make(chan int, 1)
	s.worker.Do(func() {
		if s.serving != nil {
			found <- s.serving.Host().Descriptor()
		}
	})
	if len(found) == 0 {
		return 0, errors.New("a UDP socket is not being read, because its loop is stuck or descriptors are short")
	}
	return <-found, nil
}
