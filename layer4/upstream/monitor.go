package upstream

import (
	"cmp"
	"errors"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/caddyserver/caddy/v2"
	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/eventloop"
)

// shortageRetry is the pause before a check is made again, if we had no descriptor or port for it.
const shortageRetry = time.Second

// A monitor repeats one check of one member. Each address of a host name is checked by itself.
type monitor struct {
	tester
	monitorKey
	verdict    atomic.Pointer[verdict]
	askedSince time.Duration // with any timing

	// Only the tester's loop touches these.
	current []netip.Addr
	results map[netip.Addr]*addressHealth
}

type monitorKey struct {
	checkKey          string
	interval, timeout caddy.Duration
	rise, fall        int
}

// A verdict is what a check says of a member. It does not change.
type verdict struct {
	health  Health // Checking, Up or Down
	since   time.Duration
	why     error        // of the first address that fails
	passing []netip.Addr // a zero one, unless the member is a host name
	failing []netip.Addr
}

type addressHealth struct {
	health      Health
	why         error
	running     bool
	consecutive int // results in a row that went against health
}

// monitorFor returns the monitor that e's config asks for. Call it with the registry's lock.
func (m *member) monitorFor(e *entry) *monitor {
	key := monitorKey{e.checks.key(e.subject()) + e.hostName + string(e.resolvers), e.checks.Interval, e.checks.Timeout, e.checks.Rise, e.checks.Fall}
	if i := slices.IndexFunc(m.monitors, func(other *monitor) bool { return other.monitorKey == key }); i >= 0 {
		m.monitors[i].use(e)
		return m.monitors[i]
	}
	created := &monitor{monitorKey: key, askedSince: now(), results: map[netip.Addr]*addressHealth{}}
	created.use(e)
	created.verdict.Store(&verdict{health: Checking, since: now()})
	for _, other := range m.monitors {
		if other.checkKey == key.checkKey { // only the timing differs, so the answer stands
			created.verdict.Store(other.verdict.Load())
			created.askedSince = other.askedSince
		}
	}
	m.monitors = append(m.monitors, created)
	return created
}

func (m *monitor) start() {
	inherited := m.verdict.Load()
	for _, address := range inherited.passing {
		m.results[address] = &addressHealth{health: Up}
	}
	check := func() { m.checkAddresses(false) }
	eventloop.CallEvery(m.owner(), time.Duration(m.interval), check)
	check()
}

func (m *monitor) checkAddresses(onlyNew bool) {
	e := m.entry.Load()
	e.eachAddress(m.owner(), func(addresses []netip.Addr, err error) {
		if m.owner().Done() {
			return
		}
		if err != nil {
			if !m.excuses(err) {
				m.publish(verdict{health: Down, why: err})
			} else if m.verdict.Load().health == Checking {
				eventloop.CallLater(m.owner(), shortageRetry, func() { m.checkAddresses(true) })
			}
			return
		}
		first := m.current == nil
		m.current = addresses
		for _, address := range addresses {
			h := m.results[address]
			if h == nil {
				h = &addressHealth{health: Checking}
				if v := m.verdict.Load(); first && e.name == nil {
					h.health, h.why = v.health, v.why
				}
				m.results[address] = h
			}
			if !h.running && (!onlyNew || h.health == Checking) {
				m.check(address, h)
			}
		}
		m.judge()
	})
}

// excuses reports whether a failure is our own.
func (m *monitor) excuses(err error) bool {
	if !isOurShortage(err) {
		return false
	}
	shortageLog.log(zap.WarnLevel, "upstream "+m.member.name+" could not be checked", m.member.logField(), zap.Error(err))
	return true
}

func (m *monitor) check(address netip.Addr, h *addressHealth) {
	h.running = true
	gateFor(h.health == Down).enter(m.owner(), func() *checkRun {
		e := m.entry.Load()
		c := e.checks.start(m.owner(), e.subject(), address)
		c.AddDoneCallback(func(_ struct{}, err error) {
			switch {
			case m.owner().Done() || m.results[address] != h: // or the address has left DNS
			case errors.Is(err, ErrNoVerdict):
				h.running = false
			case err != nil && m.excuses(err):
				// At a random time, or the same checks would always come first and leave the others nothing.
				pause := min(time.Duration(m.interval), shortageRetry)
				eventloop.CallLater(m.owner(), pause/2+rand.N(pause), func() { m.check(address, h) })
			default:
				m.checked(h, err)
			}
		})
		return c
	})
}

func (m *monitor) checked(h *addressHealth, err error) {
	h.running = false
	result, needed := Up, m.rise
	if err != nil {
		result, needed, h.why = Down, m.fall, err
	}
	before := h.health
	if h.consecutive++; h.health == result || h.health == Checking || h.consecutive >= needed {
		h.health, h.consecutive = result, 0
	}
	if h.health != before || len(m.current) == 1 { // or a name with many addresses would be judged once for each
		m.judge()
	}
}

// judge makes the verdict: up while any address is. One that has left DNS serves until the new ones are decided.
func (m *monitor) judge() {
	var v verdict
	undecided := false
	for _, address := range m.current {
		switch h := m.results[address]; h.health {
		case Up:
			v.passing = append(v.passing, address)
		case Down:
			v.failing, v.why = append(v.failing, address), cmp.Or(v.why, h.why)
		default:
			undecided = true
		}
	}
	if len(v.passing) == 0 && undecided {
		before := m.verdict.Load()
		v.passing = slices.DeleteFunc(slices.Clone(before.passing), func(address netip.Addr) bool { return m.results[address].health != Up })
		if len(v.passing) == 0 && before.health != Up {
			return
		}
	}
	if len(m.results) > len(m.current) {
		kept := map[netip.Addr]*addressHealth{}
		for _, address := range slices.Concat(m.current, v.passing) {
			kept[address] = m.results[address]
		}
		m.results = kept
	}
	if v.health = Down; len(v.passing) > 0 {
		v.health = Up
	}
	m.publish(v)
}

func (m *monitor) publish(v verdict) {
	before := m.verdict.Load()
	if v.since = before.since; v.health != before.health {
		v.since = now()
	}
	if v.health == Up && before.health == Down {
		m.upAt.Store(int64(v.since))
	}
	m.verdict.Store(&v)

	isOurs := func(e *entry) bool { return e.monitor == m }
	switch {
	case v.health == before.health:
	case v.health == Down:
		m.member.announce(zap.WarnLevel, "is down", v.why, isOurs)
	case before.health == Down:
		m.member.announce(zap.InfoLevel, "is up", nil, isOurs)
	default:
		m.member.announce(zap.DebugLevel, "passed its first check", nil, isOurs)
	}
	if v.health == Down && before.health != Down || v.health == Up && !slices.Equal(v.failing, before.failing) {
		m.member.reviewClients(m.checkKey)
	}
}
