// Package sharedport stands between Caddy's sockets and its sites, for the listener wrapper and the packet wrapper.
package sharedport

import (
	"net"
	"slices"
	"sync"
	"sync/atomic"

	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/internal/handover"
	"github.com/caddy-ioloop/ioloop/internal/observe"
	"github.com/caddy-ioloop/ioloop/internal/root"
	"github.com/caddy-ioloop/ioloop/internal/server"
)

// Ports are all the sockets that a process shares with Caddy's sites.
type Ports struct {
	process  *server.Process
	exchange *handover.Exchange
	log      *zap.Logger

	mu     sync.RWMutex
	active []*Port                // activated and not closed, oldest first
	kept   map[string]*keptSocket // by address

	nextLoop  atomic.Uint32
	acceptors atomic.Int32 // calls of acceptClients
	returned  sync.Map     // whose keys are the open *returnedConn, so that a ban can close them

	udpMu     sync.Mutex
	udp       map[string]*sharedUDP // by address
	udpOpened uint64                // how many there have been
	siteKeys  *siteKeys             // nil until the first
}

// Of returns a root's Ports.
func Of(r *root.Root) *Ports {
	return root.Get(r, func(r *root.Root) *Ports {
		ps := &Ports{
			process: server.Of(r), exchange: handover.Of(r), log: observe.LogsOf(r).Logger(),
			kept: map[string]*keptSocket{}, udp: map[string]*sharedUDP{},
		}
		ps.process.State.OnBan(ps.closeBanned)
		return ps
	})
}

// StopAccepting leaves the new clients of all TCP and Unix sockets to the next process.
func (ps *Ports) StopAccepting() {
	ps.mu.RLock()
	ports := slices.Clone(ps.active)
	ps.mu.RUnlock()
	for _, p := range ports {
		_ = p.StopAccepting()
	}
}

// Accepting reports whether a client may still be on its way from a socket to a loop.
func (ps *Ports) Accepting() bool { return ps.acceptors.Load() > 0 }

// isRetired reports whether the sockets' successors are in another process.
func (ps *Ports) isRetired() bool { return ps.exchange.Phase() == handover.Retired }

// portFor returns the active port that the kernel would choose for a client of an address, the newest if there are two, or nil.
func (ps *Ports) portFor(local net.Addr) (port *Port) {
	ps.mu.RLock()
	defer ps.mu.RUnlock()
	best := otherAddress
	for _, p := range slices.Backward(ps.active) {
		if fit := fitOf(p.Addr(), local); fit > best {
			port, best = p, fit
		}
	}
	return port
}

// A fit is how closely a listener's address names the one that a client connected
// to. Sites with and without `bind` share a port number, each on its own socket.
type fit int

const (
	otherAddress fit = iota
	dualStackWildcard
	ownFamilyWildcard
	sameAddress
)

func fitOf(bound, local net.Addr) fit {
	b, boundToTCP := bound.(*net.TCPAddr)
	l, cameByTCP := local.(*net.TCPAddr)
	switch {
	case !boundToTCP || !cameByTCP:
		if bound.String() == local.String() {
			return sameAddress
		}
	case b.Port != l.Port:
	case b.IP.Equal(l.IP):
		return sameAddress
	case !b.IP.IsUnspecified():
	case (b.IP.To4() == nil) == (l.IP.To4() == nil):
		return ownFamilyWildcard
	case b.IP.To4() == nil:
		return dualStackWildcard
	}
	return otherAddress
}

// giveToCaddy queues a connection for the HTTP server that now has its address. If there is none, it is closed.
func (ps *Ports) giveToCaddy(conn *returnedConn) {
	for {
		p := ps.portFor(conn.Port)
		if p == nil {
			_ = conn.Close()
			return
		}
		if p.enqueue(conn) {
			return
		}
	}
}

// Wrapped reports whether the HTTP server on those addresses has the listener wrapper.
func (ps *Ports) Wrapped(listen []string) bool {
	ps.mu.RLock()
	defer ps.mu.RUnlock()
	return slices.ContainsFunc(ps.active, func(p *Port) bool { return slices.Equal(p.server.Listen, listen) })
}
