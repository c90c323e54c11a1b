package pool

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/layer4/upstream/internal/health"
)

// These end the connections that a pool closes.
var (
	causeUpstreamDown = eventloop.NewCause("upstream_down") // close_if_unhealthy
	causeFailback     = eventloop.NewCause("failback")      // close_backups
)

// trackedClients are those of one loop that a seat may have to close, each with the IP address that it went to.
type trackedClients map[owner]netip.Addr

func (s *seat) trackedOn(loop *eventloop.Loop) trackedClients {
	return s.tracked.Get(loop, func(*eventloop.Loop) trackedClients { return trackedClients{} })
}

func (m *member) closesIfUnhealthy() bool {
	return m.Checked() && m.pool.config.HealthChecks.Active.CloseIfUnhealthy
}

func (m *member) mayClose() bool {
	return m.closesIfUnhealthy() || m.pool.config.LoadBalancing.CloseBackups > 0 && m.Priority > 0
}

// track lets the pool close a client later. The upstream may have gone down since the dial began.
func (m *member) track(client owner, ip netip.Addr) {
	if !m.mayClose() {
		return
	}
	clients := m.seat.trackedOn(client.Loop())
	clients[client] = ip
	client.OnClose(func(eventloop.Cause, error) { delete(clients, client) })
	if judge := m.seat.current.Load(); judge != nil && judge.closesIfUnhealthy() {
		if why := judge.objection(ip); why != nil {
			client.Abort(causeUpstreamDown, why)
		}
	}
}

// objection returns why the member, or that address of its host name, is down. Otherwise it returns nil.
func (m *member) objection(ip netip.Addr) error {
	if v := m.health.Verdict(); v.State == health.Down || slices.Contains(v.Failing, ip) {
		return fmt.Errorf("upstream %s is down: %w", m.Address.Name, v.Why)
	}
	return nil
}

// A cut is an order to close a seat's connections, which also goes to old processes.
type cut struct {
	Place    Place
	Address  string
	Only     []netip.Addr // of a host name's addresses; none for all
	Failback bool
	Why      string
}

// closeIfUnhealthy follows each verdict, and each reload. Only the running config has a say.
func (m *member) closeIfUnhealthy() {
	v := m.health.Verdict()
	if !m.closesIfUnhealthy() || m.seat.current.Load() != m || v.Why == nil {
		return
	}
	c := cut{Why: fmt.Sprintf("upstream %s is down: %v", m.Address.Name, v.Why)}
	if v.State != health.Down {
		c.Only = v.Failing
	}
	m.seat.order(c)
}

// scheduleFailback is for a member that has become available. Call it with the backend's lock.
func (m *member) scheduleFailback() {
	if m.seat.away {
		m.seat.away, m.seat.returned = false, now()
	}
	lastReturn := func() time.Duration { return max(m.backAt(), m.seat.returned) }
	after, backAt := time.Duration(m.pool.config.LoadBalancing.CloseBackups), lastReturn()
	if after == 0 || backAt == 0 || now() >= backAt+after {
		return
	}
	time.AfterFunc(backAt+after-now(), func() {
		m.pool.registry.lock.Lock() // a pool that is starting has no snapshot yet
		defer m.pool.registry.lock.Unlock()
		m.seat.backend.lock.Lock()
		stayed := lastReturn() == backAt && m.class(tcp) == available && m.class(udp) == available
		m.seat.backend.lock.Unlock()
		if !stayed || m.pool.Replaced() || m.Backup {
			return
		}
		for _, backup := range m.pool.live.snapshot.Load().members {
			if backup.Priority > m.Priority {
				backup.seat.order(cut{Failback: true, Why: fmt.Sprintf("upstream %s has been back for %v", m.Address.Name, after)})
			}
		}
	})
}

func (s *seat) order(c cut) {
	c.Place, c.Address = s.place, s.backend.name
	s.carryOut(c)
	s.backend.registry.cutOrder.TellOld(c)
}

func (s *seat) carryOut(c cut) {
	cause, why := causeUpstreamDown, errors.New(c.Why)
	if c.Failback {
		cause = causeFailback
	}
	s.tracked.Each(func(clients trackedClients) {
		for client, ip := range clients {
			if len(c.Only) == 0 || slices.Contains(c.Only, ip) {
				client.Abort(cause, why)
			}
		}
	})
}
