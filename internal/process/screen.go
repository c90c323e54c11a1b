package process

import (
	"errors"
	"net/netip"

	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/clock"
	"github.com/caddy-ioloop/ioloop/internal/limits"
)

// Bans are the process's, for all servers and wrappers. After adding some, call [CloseBanned].
var Bans limits.Bans

var (
	causeBanned = eventloop.NewCause("banned")

	errServerRate = errors.New("the server has reached max_connection_rate")
	errClientRate = errors.New("the client has reached max_connection_rate_per_ip")
)

// screen judges a new client of a server's own socket by its address, before anything is allocated for it.
// The rates of a load balancer's clients wait until their addresses are known.
func (s *Settings) screen(loop *eventloop.Loop, peer netip.Addr, isBalancer bool) bool {
	cause := causeBanned
	if !Bans.Has(peer) {
		if isBalancer {
			return true
		}
		why := s.state.checkRates(peer)
		if why == nil {
			return true
		}
		if entry := logger.Check(zap.WarnLevel, why.Error()); entry != nil {
			entry.Write(zap.String("server", s.Name), zap.String("remote_ip", ipText(peer)))
		}
		cause = eventloop.CauseOverLimit
	}
	w := workerOf(loop)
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
	banned := Bans.Has(c.known().RemoteAddr().Addr()) || c.known().Forwarded() && Bans.Has(c.Socket().RemoteAddr().Addr())
	if banned {
		c.Reset(causeBanned, nil)
	}
	return banned
}

// CloseBanned ends the clients that are banned, those of Caddy's sites behind a wrapper
// too, and returns how many there were. It must not be called from a loop.
func CloseBanned() (closed int) {
	for _, w := range allWorkers() {
		w.eachConn(func(c client) {
			if closeIfBanned(c) {
				closed++
			}
		})
	}
	for conn := range returnedConns.Range {
		if conn.(*returnedConn).closeIfBanned() {
			closed++
		}
	}
	return closed
}
