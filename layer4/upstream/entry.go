package upstream

import (
	"fmt"
	"math"
	"net/netip"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/resolve"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/dial"
)

// An entry is a member as one pool sees it: that pool's options for it, and the verdicts that apply.
type entry struct {
	// The process's own, from when the entry joins the registry.
	member   *member
	monitor  *monitor       // nil without active checks
	check    *Check         // likewise
	passive  *passive       // nil if failures are not remembered
	position int            // in the member's entries; guarded by the registry's lock
	name     *resolve.Watch // nil unless there is a hostName

	weight, limit int
	priority      int    // lower is preferred
	seed          uint64 // for hashing

	*Options
	pool      *Pool
	target    target
	template  *addressTemplate // if the address has placeholders
	hostName  string           // to resolve; empty unless the host is a fixed name
	tlsHost   string           // the default server name
	resolvers resolve.Servers
	checks    *checker
	plan      dial.Plan
}

func (e *entry) setTarget(to target, tlsHost string) {
	e.target, e.tlsHost, e.seed = to, tlsHost, xxhash.Sum64String(to.name)
	if !to.literal.IsValid() && !e.plan.Proxied() {
		e.hostName = to.host
	}
	if !e.hasOpenHost() {
		e.plan = e.plan.To(tlsHost)
	}
}

func (e *entry) hasOpenHost() bool { return e.template != nil && !e.template.hasFixedHost() }

// dialKey is the same for entries of one member that connect in the same way.
func (e *entry) dialKey(asTraffic bool) string {
	parts := []any{e.plan.BareKey(), e.hostName, e.resolvers}
	if asTraffic {
		parts = append(parts, e.plan.Key(), e.pool.datagrams)
	}
	return keyOf(parts)
}

// A rank orders the entries that could take a client. Lower is better.
type rank int

const (
	failingRank  rank = 1 << 20 // and above: it is tried after all others
	unusableRank rank = math.MaxInt32
)

// rank says nothing of whether the entry has room.
func (e *entry) rank() rank {
	health := e.checkedHealth()
	r := rank(2 * e.priority)
	switch {
	case e.weight == 0 || health == Down || e.member.draining.Load():
		return unusableRank
	case e.failing() && !e.passive.trial.Load():
		return failingRank + r
	case health == Checking && !e.pool.policy.sticky():
		return r + 1 // any other of its priority will do as well
	}
	return r
}

// checkedHealth is Up without active checks.
func (e *entry) checkedHealth() Health {
	if e.monitor == nil {
		return Up
	}
	return e.monitor.verdict.Load().health
}

// available reports whether it is up, and may have new clients.
func (e *entry) available() bool {
	return e.rank() < failingRank && !e.failing() && e.checkedHealth() == Up
}

func (e *entry) failing() bool { return e.passive != nil && e.passive.outage.Load() != nil }

func (e *entry) full() bool { return e.limit > 0 && e.member.full(e.limit) }

// upAt returns when it last came up, or zero if it has been up from the start.
func (e *entry) upAt() time.Duration {
	at := e.member.readyAt.Load()
	if e.monitor != nil {
		at = max(at, e.monitor.upAt.Load())
	}
	if e.passive != nil {
		at = max(at, e.passive.upAt.Load())
	}
	return time.Duration(at)
}

// addresses returns those of a host name that may have clients, with the one that last worked first.
func (e *entry) addresses() (addresses []netip.Addr) {
	if e.monitor != nil {
		addresses = e.monitor.verdict.Load().passing
	}
	if len(addresses) == 0 {
		addresses = e.name.Addresses()
	}
	return e.member.lastWorkingFirst(addresses)
}

func (e *entry) resolve(owner eventloop.Owner, network, host string) *eventloop.Future[[]netip.Addr] {
	if e.name == nil {
		return e.pool.names.Resolver(e.resolvers)(owner, network, host)
	}
	if addresses := e.addresses(); len(addresses) > 0 {
		return resolved(owner, addresses)
	}
	return e.awaitName(owner)
}

// eachAddress calls f with what a check or a probe must try: a host name's addresses, or else one that is zero.
func (e *entry) eachAddress(owner eventloop.Owner, f func([]netip.Addr, error)) {
	if e.name == nil {
		f([]netip.Addr{{}}, nil)
		return
	}
	e.awaitName(owner).AddDoneCallback(func(addresses []netip.Addr, err error) { f(e.member.lastWorkingFirst(addresses), err) })
}

// nameChanged is called when the host name has a new answer.
func (e *entry) nameChanged() {
	if e.monitor != nil {
		e.monitor.loop.Post(func() { e.monitor.checkAddresses(true) })
	}
	if e.failing() {
		e.passive.loop.Post(e.passive.probe)
	}
}

// permit returns an error if a client may not be sent to an address.
func (e *entry) permit(c *layer4.Client, to netip.AddrPort) error {
	if c.CameInOn(to) {
		return errLoop
	}
	if e.pool.config.Transparent && c.RemoteAddr().Addr().Unmap().Is4() != to.Addr().Is4() {
		return refusedError{fmt.Errorf("transparent: %s is not of the client's IP version", to.Addr())}
	}
	return nil
}
