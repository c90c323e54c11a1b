package server

import (
	"errors"
	"net/netip"

	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/clock"
	"github.com/caddy-ioloop/ioloop/internal/handover"
	"github.com/caddy-ioloop/ioloop/internal/limits"
	"github.com/caddy-ioloop/ioloop/internal/observe"
	"github.com/caddy-ioloop/ioloop/internal/root"
)

var (
	causeBanned = eventloop.NewCause("banned")

	errServerRate = errors.New("the server has reached max_connection_rate")
	errClientRate = errors.New("the client has reached max_connection_rate_per_ip")
)

// Screen judges a new client of a server's own socket by its address, before anything is allocated for it.
// The rates of a load balancer's clients wait until their addresses are known.
func (s *Settings) Screen(loop *eventloop.Loop, peer netip.Addr, isBalancer bool) bool {
	cause := causeBanned
	if !s.Process.Bans.Has(peer) {
		if isBalancer {
			return true
		}
		why := s.state.checkRates(peer)
		if why == nil {
			return true
		}
		if entry := s.Process.log.Check(zap.WarnLevel, why.Error()); entry != nil {
			entry.Write(zap.String("server", s.Name), zap.String("remote_ip", observe.IPText(peer)))
		}
		cause = eventloop.CauseOverLimit
	}
	s.traceRefusal(peer, cause)
	w := s.Process.workerOf(loop)
	s.state.closedOn(w).byCause[cause]++
	w.noteUse(peer, clock.Now(), limits.Use{Connections: 1, Refused: 1})
	return false
}

// checkRates asks the client's own limit first, so that a flood from one address takes nothing from the others.
func (s *serverState) checkRates(client netip.Addr) error {
	each, all := s.clientRate.Load(), s.rate.Load()
	if each == nil && all == nil {
		return nil
	}
	now := clock.Now()
	if key := limits.KeyOf(client); key != 0 && !each.Allow(key, now) {
		return errClientRate
	}
	if !all.Allow(now) {
		return errServerRate
	}
	return nil
}

// setRates keeps what clients have used of a rate that stays the same.
func (s *serverState) setRates(all, each limits.Rate) {
	if current := s.rate.Load(); all.Burst == 0 {
		s.rate.Store(nil)
	} else if current == nil || current.Rate != all {
		s.rate.Store(&limits.Limiter{Rate: all})
	}
	if current := s.clientRate.Load(); each.Burst == 0 {
		s.clientRate.Store(nil)
	} else if current == nil || current.Rate != each {
		s.clientRate.Store(limits.NewClientLimiter(each))
	}
}

// closeIfBanned looks at the client's address, and at that of a proxy in front of it.
func closeIfBanned(c client) bool {
	bans := &c.kept().server.Process.Bans
	banned := bans.Has(c.known().RemoteAddr().Addr()) || c.known().Forwarded() && bans.Has(c.Socket().RemoteAddr().Addr())
	if banned {
		c.Reset(causeBanned, nil)
	}
	return banned
}

// A holder is a root value that has connections off the loops, as those that went back to Caddy's sites are.
type holder interface {
	CloseBannedConns() (closed int)
}

// shareBans has bans last through an upgrade, and reach old processes.
func (p *Process) shareBans(r *root.Root) {
	add := func(bans []limits.Ban) {
		for _, ban := range bans {
			p.Bans.Add(ban)
		}
	}
	handover.Carry(p.exchange, "bans", p.Bans.List, add)
	p.holders = func() []holder { return root.All[holder](r) }
	p.banInOld = handover.Handle(p.exchange, "ban", func(bans []limits.Ban, _ []int) int {
		add(bans)
		return p.closeOwnBanned()
	})
}

// CloseBanned ends the clients of new bans, those of old processes and of Caddy's sites behind
// a wrapper too, and returns how many there were. It must not be called from a loop.
func (p *Process) CloseBanned(added []limits.Ban) int {
	closed := p.closeOwnBanned()
	for _, n := range p.banInOld.AskOld(added) {
		closed += n
	}
	return closed
}

func (p *Process) closeOwnBanned() (closed int) {
	for _, w := range p.allWorkers() {
		w.eachConn(func(c client) {
			if closeIfBanned(c) {
				closed++
			}
		})
	}
	for _, h := range p.holders() {
		closed += h.CloseBannedConns()
	}
	return closed
}
