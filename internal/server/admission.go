package server

import (
	"fmt"
	"net/netip"

	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/clock"
	"github.com/caddy-ioloop/ioloop/internal/limits"
	"github.com/caddy-ioloop/ioloop/internal/observe"
	"github.com/caddy-ioloop/ioloop/internal/state"
)

var causeBanned = eventloop.NewCause("banned")

// Screen judges a datagram that would open a session by its address, before anything is allocated for it.
// The rates of a load balancer's clients wait until their addresses are known.
func (s *Settings) Screen(loop *eventloop.Loop, peer netip.Addr, isBalancer bool) bool {
	if s.Process.State.Banned(peer) {
		s.countScreened(loop, peer, causeBanned, nil)
		return false
	}
	return isBalancer || s.screenRates(loop, peer, limits.Datagram)
}

// screenConnection does the same before there is a stream.
func (s *Server) screenConnection(loop *eventloop.Loop, peer netip.Addr) bool {
	if !s.Process.State.Banned(peer) {
		return s.MayForward(peer) || s.screenRates(loop, peer, limits.Connection)
	}
	if s.Log {
		return true // for admit to refuse it, which gives it an entry in the access log
	}
	s.countScreened(loop, peer, causeBanned, nil)
	return false
}

func (s *Settings) screenRates(loop *eventloop.Loop, peer netip.Addr, kind limits.Kind) bool {
	why := s.state.limit.CheckRates(peer, kind)
	if why == nil {
		return true
	}
	if entry := limits.Warning(s.Process.log, why); entry != nil {
		entry.Write(zap.String("server", s.Name), zap.String("remote_ip", observe.IPText(peer)))
	}
	s.countScreened(loop, peer, eventloop.CauseOverLimit, why)
	return false
}

func (s *Settings) countScreened(loop *eventloop.Loop, peer netip.Addr, cause eventloop.Cause, why error) {
	s.traceRefusal(peer, cause, why)
	w := s.Process.workerOf(loop)
	s.state.closedOn(w).byCause[cause]++
	w.noteUse(s.state.visitor(peer), clock.Now(), limits.Use{Connections: 1, Refused: 1})
}

// checkRates is for a client that was not screened by its own address.
func checkRates(c client) error {
	server := c.kept().server
	return server.state.limit.CheckRates(c.known().RemoteAddr().Addr(), limits.KindOf(c.known(), c.Socket(), server.MayForward))
}

// closeIfBanned looks at the client's address, and at that of a proxy in front of it.
func closeIfBanned(c client) bool {
	bans := c.kept().server.Process.State
	ban, banned := bans.BanOn(c.known().RemoteAddr().Addr())
	if !banned && c.known().Forwarded() {
		ban, banned = bans.BanOn(c.Socket().RemoteAddr().Addr())
	}
	if banned {
		c.Reset(causeBanned, fmt.Errorf("%s is banned", state.RangeText(ban.Range)))
	}
	return banned
}

// closeBanned ends the clients that are banned, and returns how many there were. It must not be called from a loop.
func (p *Process) closeBanned() (closed int) {
	for _, w := range p.allWorkers() {
		w.eachConn(func(c client) {
			if closeIfBanned(c) {
				closed++
			}
		})
	}
	return closed
}
