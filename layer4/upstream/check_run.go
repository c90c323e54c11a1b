package upstream

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/clock"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/dial"
)

// A checker runs a pool's check, for the upstreams that share one set of options.
type checker struct {
	*ActiveChecks
	module    HealthCheck
	moduleKey string // the same for modules that ask the same thing
	port      int    // the health_port, or 0
	warnOnce  sync.Once
}

// A subject is an upstream, as its check needs to know it.
type subject struct {
	target        Address
	plan          dial.Plan
	tlsHost       string
	udp           bool // UDP clients reach the pool
	headerVersion int
}

// targetOf returns what to test of one of s's addresses. The zero address stands for an upstream that is not a host name.
func (c *checker) targetOf(s subject, ip netip.Addr) *Target {
	t := &Target{Network: strings.Replace(s.target.Network, "udp", "tcp", 1), Address: s.target.Dial, ServerName: s.tlsHost}
	if c.port == 0 {
		t.Dialer, t.UDP = s.plan.Own(), s.udp
		t.flowAddress = netip.AddrPortFrom(cmp.Or(ip, s.target.Literal.Addr()), s.target.Port())
	} else {
		t.Dialer, t.Address = s.plan.Bare(), net.JoinHostPort(s.target.Host, strconv.Itoa(c.port))
		if c.TLS != nil {
			t.Dialer.TLS, t.Dialer.TLSTimeout = c.TLS.FixedClient(s.tlsHost), time.Duration(c.TLS.HandshakeTimeout)
		}
	}
	t.Dialer.Timeout = time.Duration(c.Timeout)
	if t.Dialer.TLS != nil {
		t.ServerName = t.Dialer.TLS.ServerName
	}
	if ip.IsValid() {
		t.Dialer.Resolve = func(owner eventloop.Owner, _, _ string) *eventloop.Future[[]netip.Addr] {
			f := eventloop.NewFuture[[]netip.Addr](owner)
			f.SetResult([]netip.Addr{ip})
			return f
		}
	}
	return t
}

var errUnixHealthPort = errors.New("a Unix socket has no health_port; remove that option")

// suits returns an error if s cannot be checked in this way.
func (c *checker) suits(s subject) error {
	switch {
	case c.port != 0 && s.target.Network == "unix":
		return errUnixHealthPort
	case c.port == 0 && c.TLS != nil:
		return errors.New("health_tls is for a health_port, as other checks use the upstream's own TLS; add one, or remove it")
	case c.port == 0 && !s.plan.HasFixedName():
		return errors.New("a health check has no client to fill in tls_server_name; write a fixed name, or add a health_port")
	case c.TLS != nil && c.TLS.FixedClient(s.tlsHost) == nil:
		return errors.New("health_tls has no client to fill in tls_server_name; write a fixed name")
	}
	c.warnOfMySQL(s)
	if validator, ok := c.module.(TargetValidator); ok {
		return validator.ValidateTarget(c.targetOf(s, netip.Addr{}))
	}
	return nil
}

// warnOfMySQL is for JSON, and for the upstreams that a source finds. A Caddyfile's own are refused.
func (c *checker) warnOfMySQL(s subject) {
	if c.isPlain() && cmp.Or(c.port, int(s.target.Port())) == mysqlPort {
		c.warnOnce.Do(func() { layer4.Log().Warn(plainMySQLCheck) })
	}
}

// key is the same for checks of one address that ask the same thing in the same way, however often.
// Two routes may ask different things of one server: whether it is the primary, and whether it is a replica.
func (c *checker) key(s subject) string {
	parts := []any{c.moduleKey, c.port, s.tlsHost, s.plan.BareKey()}
	switch {
	case c.port == 0:
		parts = append(parts, s.plan.Key(), s.udp, s.headerVersion)
	case c.TLS != nil:
		parts = append(parts, c.TLS.Key())
	}
	return keyOf(parts)
}

// A checkRun is one test of one address.
type checkRun struct {
	*eventloop.Future[struct{}]
	sockets *eventloop.Future[struct{}] // ends when its descriptors are free, which may be after the result
}

// timeoutSteps is how often, within its timeout, a check sees whether the process has been running.
const timeoutSteps = 4

// start tests one address. A check that fails after a pause of ours is made once more, since the server may have given up on us.
func (c *checker) start(owner eventloop.Owner, s subject, ip netip.Addr) *checkRun {
	c.warnOfMySQL(s)
	run := &checkRun{eventloop.NewFuture[struct{}](owner), eventloop.NewFuture[struct{}](owner)}
	if c.port != 0 && s.target.Network == "unix" { // which a source has found
		run.SetError(errUnixHealthPort)
		run.sockets.SetResult(struct{}{})
		return run
	}
	c.attempt(run, s, ip, true)
	return run
}

func (c *checker) attempt(run *checkRun, s subject, ip netip.Addr, mayRepeat bool) {
	t := c.targetOf(s, ip)
	t.sockets, t.open = eventloop.NewFuture[struct{}](run.sockets), map[*eventloop.Stream]bool{}
	timeout := time.Duration(c.Timeout)
	ranAt, paused := clock.Now(), false
	notePause := func() {
		paused = paused || clock.Now()-ranAt > 2*timeout/timeoutSteps
		ranAt = clock.Now()
	}

	result := eventloop.NewFuture[struct{}](run)
	result.AddDoneCallback(func(_ struct{}, err error) {
		notePause()
		if err != nil && paused && mayRepeat && !run.Done() {
			t.hangUp()
			c.attempt(run, s, ip, false)
			return
		}
		settle(run.Future, err)
		t.sockets.AddDoneCallback(func(struct{}, error) { run.sockets.SetResult(struct{}{}) })
		t.hangUp()
	})
	eventloop.CallEvery(result, max(timeout/timeoutSteps, 1), notePause)
	eventloop.CallLater(result, timeout, func() {
		result.SetError(cmp.Or(t.lacks, fmt.Errorf("no answer within %v: %w", timeout, os.ErrDeadlineExceeded)))
	})
	c.module.Start(result, t).AddDoneCallback(func(_ struct{}, err error) { settle(result, err) })
}

func settle(f *eventloop.Future[struct{}], err error) {
	if err != nil {
		f.SetError(err)
	} else {
		f.SetResult(struct{}{})
	}
}
