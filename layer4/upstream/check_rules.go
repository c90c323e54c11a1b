package upstream

import (
	"cmp"
	"net/netip"
	"time"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/upstream/internal/health"
)

// Rules returns how the upstream is judged.
func (b *Blueprint) Rules() health.Rules {
	passive := b.pool.Config.HealthChecks.Passive
	lookup := b.HostName + " " + string(b.Resolvers)
	rules := health.Rules{DialKey: b.Dial.Key() + lookup, MaxFails: cmp.Or(passive.MaxFails, 1)}
	if b.template == nil { // or the client chose the address
		rules.FailDuration = passive.failDuration()
	}
	if c := b.checks; c != nil {
		rules.CheckKey = c.key(b.subject()) + lookup
		rules.Interval, rules.Timeout, rules.Rise, rules.Fall = time.Duration(c.Interval), time.Duration(c.Timeout), c.Rise, c.Fall
	}
	return rules
}

// Tests returns what the upstream's tester runs, but for finding its addresses.
func (b *Blueprint) Tests() *health.Subject {
	with := func(c *checker) func(eventloop.Owner, netip.Addr) health.Test {
		return func(owner eventloop.Owner, ip netip.Addr) health.Test {
			run := c.start(owner, b.subject(), ip)
			return health.Test{Result: run.Future, Sockets: run.sockets}
		}
	}
	// The protocol is named, or a dial of MySQL's port would be warned of as a plain check.
	dials := &ActiveChecks{Timeout: caddy.Duration(2 * b.pool.Config.Timeout()), Protocol: []byte{}}
	s := &health.Subject{Dial: with(&checker{ActiveChecks: dials, module: justDial{}})}
	if b.checks != nil {
		s.Check = with(b.checks)
		if b.checks.port == 0 && b.pool.Networks&layer4.Datagrams != 0 {
			s.CheckNetwork = health.UDP
		}
	}
	return s
}

// justDial passes as soon as it has connected.
type justDial struct{}

func (justDial) Start(owner eventloop.Owner, t *Target) *eventloop.Future[struct{}] {
	result := eventloop.NewFuture[struct{}](owner)
	t.Dial().AddDoneCallback(func(_ *eventloop.Stream, err error) { settle(result, err) })
	return result
}
