package pool

import (
	"fmt"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/clock"
	"github.com/caddy-ioloop/ioloop/internal/resolve"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/upstream"
	"github.com/caddy-ioloop/ioloop/layer4/upstream/internal/health"
	"github.com/caddy-ioloop/ioloop/layer4/upstream/internal/preconnect"
)

type network = health.Network

const (
	tcp = health.TCP
	udp = health.UDP
)

// A member is an upstream as one config's pool sees it.
type member struct {
	state atomic.Uint32 // a condition
	upAt  atomic.Int64  // when its slow start began

	// These are set when it joins the registry.
	count  *count
	seat   *seat
	health *health.Tester
	name   *resolve.Watch    // nil unless there is a HostName
	stock  *preconnect.Stock // nil without preconnect

	currentWeight int // with an operator's override; changed with both the registry's lock and the backend's
	foundIn       int // the last of its feed's updates that had it

	pool *Pool
	upstream.Blueprint
}

// A condition is what a member's health and an operator's settings come to.
type condition uint32

const (
	isListed condition = 1 << iota
	isWeightless
	isDraining
	isDown
	isChecking
	failsTCP // and shifted by a network, as the next is
	_
	triesTCP // though failing, it may have one client
	_
)

func (c condition) has(anyOf condition) bool { return c&anyOf != 0 }

// A class says how a member may be chosen.
type class uint8

const (
	unusable class = iota
	available
	onTrial  // as good as available, for one client
	checking // worth waiting for
	failing  // the last resort
	numClasses
)

// classes has a bit for each.
type classes uint8

const (
	working classes = 1<<available | 1<<onTrial
	usable  classes = working | 1<<checking | 1<<failing
)

func (set classes) has(c class) bool { return set&(1<<c) != 0 }

func (c condition) class(n network) class {
	switch {
	case !c.has(isListed) || c.has(isWeightless|isDraining|isDown):
		return unusable
	case c.has(isChecking):
		return checking
	case c.has(triesTCP << n):
		return onTrial
	case c.has(failsTCP << n):
		return failing
	}
	return available
}

// A census counts a pool's members by class, so that nobody looks through a pool for what is not there.
type census [numClasses]atomic.Int32

func (c *census) hasAny(wanted classes) bool {
	for class := available; class < numClasses; class++ {
		if wanted.has(class) && c[class].Load() > 0 {
			return true
		}
	}
	return false
}

func (m *member) condition() condition { return condition(m.state.Load()) }

func (m *member) class(n network) class { return m.condition().class(n) }

func (m *member) full() bool { return m.Limit > 0 && m.count.full(m.Limit) }

// refresh works out the member's condition, after any change to what that rests on. Call it with the backend's lock.
func (m *member) refresh() {
	c := isListed
	add := func(holds bool, bit condition) {
		if holds {
			c |= bit
		}
	}
	verdict := m.health.Verdict()
	add(m.currentWeight == 0, isWeightless)
	add(m.seat.draining, isDraining)
	add(verdict.State == health.Down, isDown)
	add(verdict.State == health.Checking, isChecking)
	for n := range health.Networks {
		add(m.health.Outage(n) != nil, failsTCP<<n)
		add(m.health.OffersTrial(n), triesTCP<<n)
	}
	if verdict.State == health.Up {
		c |= m.standing()
	}
	m.pool.callElection()
	m.upAt.Store(int64(max(m.backAt(), m.seat.backend.joinedAt)))
	m.become(c)
}

// backAt returns when the member last stopped being down, failing or drained, or zero.
func (m *member) backAt() time.Duration { return max(m.health.UpAt(), m.seat.readyAt) }

// become is the one place where a member's condition changes. Call it with the backend's lock.
func (m *member) become(after condition) {
	before, improved := m.condition(), false
	if before == after {
		return
	}
	for n := range health.Networks { // so that the census is never short
		m.pool.census[n][after.class(n)].Add(1)
		improved = improved || after.class(n) == available && before.class(n) != available
	}
	m.state.Store(uint32(after))
	if after.class(tcp) != available {
		m.stock.Spoil()
	}
	for n := range health.Networks {
		m.pool.census[n][before.class(n)].Add(-1)
	}
	m.pool.changed(improved)
	m.count.queue.CallAll(false)
	if improved {
		m.scheduleFailback()
	}
}

// addresses returns those of a host name that may have clients, with the one that last worked first.
func (m *member) addresses() []netip.Addr {
	if primary := m.pool.primary(); primary.Upstream == m.Address.Name {
		return []netip.Addr{primary.IP}
	}
	addresses := m.health.Verdict().Passing
	if len(addresses) == 0 {
		addresses = m.name.Addresses()
	}
	if last := m.seat.backend.lastWorking.Load(); last != nil {
		if i := slices.Index(addresses, *last); i > 0 {
			return slices.Concat(addresses[i:], addresses[:i])
		}
	}
	return addresses
}

func (m *member) noteWorking(address netip.Addr) {
	last := &m.seat.backend.lastWorking
	if known := last.Load(); m.name != nil && address.IsValid() && (known == nil || *known != address) {
		last.Store(new(address))
	}
}

// resolve is a dialer's Resolve.
func (m *member) resolve(owner eventloop.Owner, network, host string) *eventloop.Future[[]netip.Addr] {
	if m.name == nil {
		return m.pool.registry.names.Resolver(m.Resolvers)(owner, network, host)
	}
	f := eventloop.NewFuture[[]netip.Addr](owner)
	if addresses := m.addresses(); len(addresses) > 0 {
		f.SetResult(addresses)
	} else {
		m.name.Resolve(f)
	}
	return f
}

// permit returns an error if a client may not be sent to an address.
func (m *member) permit(c *layer4.Client, to netip.AddrPort) error {
	if c.CameInOn(to) {
		return errLoop
	}
	if m.pool.config.Transparent && c.RemoteAddr().Addr().Unmap().Is4() != to.Addr().Is4() {
		return refusedError{fmt.Errorf("transparent: %s is not of the client's IP version", to.Addr())}
	}
	return nil
}

// tests returns what the member's tester runs.
func (m *member) tests() *health.Subject {
	s := m.Tests()
	s.Addresses = m.eachAddress
	return s
}

func (m *member) eachAddress(owner eventloop.Owner, f func([]netip.Addr, error)) {
	if m.name == nil {
		f([]netip.Addr{{}}, nil)
		return
	}
	addresses := eventloop.NewFuture[[]netip.Addr](owner)
	m.name.Resolve(addresses)
	addresses.AddDoneCallback(f)
}

func now() time.Duration { return clock.Now() }
