package upstream

import (
	"cmp"
	"errors"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/eventloop"
)

// suspicionPause bounds the probes that clients can cause of a member that works.
const suspicionPause = time.Second

// passive is what clients' connections and probes have shown of a member, when it is dialled in one way.
type passive struct {
	tester
	passiveKey
	outage     atomic.Pointer[outage] // nil unless it is failing
	trial      atomic.Bool            // the next UDP session may try it, though it is failing
	quietUntil atomic.Int64           // before which a suspicion starts no probe

	lock     sync.Mutex      // for a change of outage
	failures []time.Duration // the last max_fails, oldest first

	// Only the tester's loop touches these.
	probing   bool
	nextProbe *eventloop.Timer
}

type passiveKey struct {
	dialKey      string
	maxFails     int
	failDuration time.Duration
}

// An outage is a time in which a member is known not to work.
type outage struct {
	since, lastFailure time.Duration
	why                error
}

// passiveFor returns the state that e shares with entries that dial alike. Call it with the registry's lock.
func (m *member) passiveFor(e *entry) *passive {
	options := e.pool.config.HealthChecks.Passive
	key := passiveKey{e.dialKey(true), cmp.Or(options.MaxFails, 1), options.failDuration()}
	if i := slices.IndexFunc(m.passives, func(p *passive) bool { return p.passiveKey == key }); i >= 0 {
		m.passives[i].use(e)
		return m.passives[i]
	}
	p := &passive{passiveKey: key}
	p.use(e)
	for _, other := range m.passives {
		if failing := other.outage.Load(); failing != nil && other.dialKey == key.dialKey {
			p.outage.Store(failing)
			p.loop.Post(p.scheduleProbe)
		}
	}
	m.passives = append(m.passives, p)
	return p
}

func (p *passive) isOf(e *entry) bool { return e.passive == p }

func (p *passive) noteFailure(err error) {
	p.lock.Lock()
	defer p.lock.Unlock()
	at := now()
	if failing := p.outage.Load(); failing != nil {
		p.outage.Store(&outage{failing.since, at, err})
		return
	}
	p.failures = append(p.failures[max(0, len(p.failures)+1-p.maxFails):], at)
	if len(p.failures) == p.maxFails && at-p.failures[0] < p.failDuration {
		p.failures = nil
		p.outage.Store(&outage{at, at, err})
		p.loop.Post(p.scheduleProbe)
		p.member.announce(zap.WarnLevel, "is failing, and will be tried last", err, p.isOf)
	}
}

// noteSuccess ends an outage, unless the dial began before its last failure and so proves nothing.
func (p *passive) noteSuccess(began time.Duration) {
	if p.outage.Load() == nil {
		return
	}
	p.lock.Lock()
	defer p.lock.Unlock()
	if failing := p.outage.Load(); failing != nil && began > failing.lastFailure {
		p.upAt.Store(int64(now()))
		p.outage.Store(nil)
		p.trial.Store(false)
		p.member.announce(zap.InfoLevel, "takes connections again", nil, p.isOf)
	}
}

// suspect is for a failure that a client may have caused. A probe decides.
func (p *passive) suspect() {
	at, until := int64(now()), p.quietUntil.Load()
	if at >= until && p.outage.Load() == nil && p.quietUntil.CompareAndSwap(until, at+int64(suspicionPause)) {
		p.loop.Post(p.probe)
	}
}

func (p *passive) scheduleProbe() {
	p.nextProbe.Cancel()
	if p.outage.Load() != nil {
		p.nextProbe = eventloop.CallLater(p.owner(), p.failDuration, func() {
			if p.outage.Load() != nil {
				p.probe()
			}
		})
	}
}

func (p *passive) probe() {
	if p.probing {
		return
	}
	e := p.entry.Load()
	if e.pool.datagrams && (e.checks == nil || e.checks.port != 0) {
		p.offerTrial()
		return
	}
	p.probing = true
	e.eachAddress(p.owner(), func(addresses []netip.Addr, err error) {
		if err != nil {
			p.probed(now(), err)
		} else {
			p.probeInTurn(e, addresses)
		}
	})
}

// probeInTurn goes on until an address passes.
func (p *passive) probeInTurn(e *entry, addresses []netip.Addr) {
	gateFor(p.outage.Load() != nil).enter(p.owner(), func() *checkRun {
		began, probe := now(), startProbe(p.owner(), e, addresses[0])
		probe.AddDoneCallback(func(_ struct{}, err error) {
			if err != nil && len(addresses) > 1 && !p.owner().Done() {
				p.probeInTurn(e, addresses[1:])
				return
			}
			if err == nil {
				p.member.noteWorking(addresses[0])
			}
			p.probed(began, err)
		})
		return probe
	})
}

func (p *passive) probed(began time.Duration, err error) {
	p.probing = false
	switch {
	case p.owner().Done():
		return
	case err == nil, errors.Is(err, ErrClosedEarly) && p.entry.Load().pool.replies.Load() == onlyListen:
		p.noteSuccess(began)
	case !isOurShortage(err):
		p.quietUntil.Store(0)
		p.noteFailure(err)
	}
	p.scheduleProbe()
}

var shortages = []syscall.Errno{
	syscall.EMFILE, syscall.ENFILE, syscall.EADDRNOTAVAIL, syscall.EADDRINUSE, syscall.ENOBUFS, syscall.ENOMEM, syscall.ENOSPC,
}

// isOurShortage reports whether a dial failed for want of descriptors, ports or memory, which says nothing of the upstream.
func isOurShortage(err error) bool {
	if call, ok := errors.AsType[*os.SyscallError](err); ok && call.Syscall == "bind" {
		return true
	}
	lookup, fromResolver := errors.AsType[*net.DNSError](err) // which keeps only its cause's text
	return slices.ContainsFunc(shortages, func(errno syscall.Errno) bool {
		return errors.Is(err, errno) || fromResolver && strings.Contains(lookup.Err, errno.Error())
	})
}
