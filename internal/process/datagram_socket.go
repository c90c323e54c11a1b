package process

import (
	"fmt"
	"net"
	"net/netip"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/caddyserver/caddy/v2"
	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/eventloop"
)

const serveRetry = time.Second

// A datagramGroup is the UDP sockets of one address, each on a loop of its own. The kernel gives a
// client to one by a hash over all, so they never change while the address is bound: that would move clients.
type datagramGroup []*datagramSocket

type datagramSocket struct {
	worker *worker
	server *atomic.Pointer[Server]
	fresh  bool // bound for us, so nobody has read it before

	// Once it is open, only the loop touches these.
	opened  net.PacketConn // by Caddy, until the loop reads it
	source  syscall.Conn
	serving *eventloop.DatagramSocket
}

// singleSockets deals out the addresses that have just one socket. It is used under the process's lock.
var singleSockets int

// openDatagramGroup binds an address for a config with so many loops. Datagrams wait in the kernel until serve.
func openDatagramGroup(ctx caddy.Context, address Address, loops int, server *atomic.Pointer[Server]) (group datagramGroup, err error) {
	workers := allWorkers()[:loops]
	if address.oneSocket {
		workers = workers[singleSockets%loops:][:1]
		singleSockets++
	}
	for _, w := range workers {
		opened, err := address.Listen(ctx, 0, net.ListenConfig{})
		if err != nil {
			group.close()
			return nil, err
		}
		s := &datagramSocket{worker: w, server: server, fresh: true, opened: opened.(net.PacketConn)}
		group = append(group, s)
		if wrapper, ok := opened.(interface{ Unwrap() net.PacketConn }); ok {
			opened = wrapper.Unwrap()
		}
		if s.source, _ = opened.(syscall.Conn); s.source == nil {
			group.close()
			return nil, fmt.Errorf("this version of Caddy hides the socket of %s; build with the version in ioloop's go.mod", address.String())
		}
	}
	return group, nil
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
			retryServing(s.worker.loop, s.server.Load(), err, s.serve)
			return
		}
		if s.serving = serving; s.fresh {
			serving.CountEarlierDrops()
		}
		s.serving.SetLimits(0, 0) // the session tables have their own
		s.serving.SetScreen(func(peer netip.Addr) bool { return s.server.Load().screen(s.worker.loop, peer, false) })
		s.closeOpened() // or each datagram would wake Go's own poller too
	}
	if s.serving != nil {
		s.serving.SetDrops(&s.server.Load().state.drops)
	}
}

func retryServing(loop *eventloop.Loop, server *Server, trouble error, serve func()) {
	logger.Error("cannot read a UDP socket, and will keep trying", zap.String("server", server.Name), zap.Error(trouble))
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
			if s.closeOpened(); s.serving != nil {
				s.serving.Close()
			}
		})
	}
}
