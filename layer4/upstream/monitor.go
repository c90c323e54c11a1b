package upstream

import (
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/caddyserver/caddy/v2"
	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/layer4"
)

// A monitor repeats one check of one address. Routes and configs that ask for the
// same share it, so a reload neither adds checks nor upsets their rhythm.
type monitor struct {
	monitorKey
	member   *member
	upstream atomic.Pointer[entry]  // the newest config's, whose certificates are the freshest
	outage   atomic.Pointer[outage] // nil while it is up
	users    int                    // guarded by the registry's lock

	loop *eventloop.Loop
	// Only that loop touches these.
	life        *eventloop.Future[struct{}]
	checking    bool
	consecutive int // checks in a row that went against the verdict
}

type monitorKey struct {
	checkKey          string
	interval, timeout caddy.Duration
	rise, fall        int
}

// watch returns the monitor that u's config asks for. Call it with the registry's lock.
func (s *member) watch(u *entry) *monitor {
	options := u.pool.HealthChecks.Active
	key := monitorKey{u.checkKey, options.Interval, options.Timeout, options.Rise, options.Fall}
	if i := slices.IndexFunc(s.monitors, func(m *monitor) bool { return m.monitorKey == key }); i >= 0 {
		m := s.monitors[i]
		m.users++
		m.upstream.Store(u)
		return m
	}

	loops := layer4.Loops()
	m := &monitor{monitorKey: key, member: s, users: 1, loop: loops[u.seed%uint64(len(loops))]}
	m.upstream.Store(u)
	for _, other := range s.monitors {
		if other.checkKey == m.checkKey { // only the timing differs, so the answer stands
			m.outage.Store(other.outage.Load())
		}
	}
	s.monitors = append(s.monitors, m)
	m.loop.Post(m.start)
	return m
}

// unwatch undoes one watch. Call it with the registry's lock.
func (s *member) unwatch(m *monitor) {
	if m.users--; m.users == 0 {
		s.monitors = slices.DeleteFunc(s.monitors, func(other *monitor) bool { return other == m })
		m.loop.Post(func() { m.life.Cancel() })
	}
}

func (m *monitor) start() {
	m.life = eventloop.NewFuture[struct{}](m.loop)
	eventloop.CallEvery(m.life, time.Duration(m.interval), m.check)
	m.check()
}

func (m *monitor) check() {
	if !m.checking {
		m.checking = true
		startCheck(m.life, m.upstream.Load()).AddDoneCallback(m.checked)
	}
}

func (m *monitor) checked(_ struct{}, err error) {
	m.checking = false
	s, down := m.member, m.outage.Load()
	switch {
	case m.life.Done():
	case err != nil && isOurShortage(err):
		layer4.Log().Warn("upstream "+s.name+" could not be checked", s.logField(), zap.Error(err))
	case err == nil && down == nil:
		m.consecutive = 0
	case err != nil && down != nil:
		m.consecutive = 0
		m.outage.Store(&outage{down.since, err})
	case err != nil:
		if m.consecutive++; m.consecutive >= m.fall {
			m.markDown(err)
		}
	default:
		if m.consecutive++; m.consecutive >= m.rise {
			m.markUp()
		}
	}
}

func (m *monitor) markDown(why error) {
	s := m.member
	m.consecutive = 0
	m.outage.Store(&outage{now(), why})
	layer4.Log().Warn("upstream "+s.name+" is down", s.logField(), zap.Error(why))
	s.tracked.Each(func(conns trackedConns) {
		for c, checkKey := range conns {
			if checkKey == m.checkKey {
				m.cut(c, why)
			}
		}
	})
}

func (m *monitor) markUp() {
	s := m.member
	m.consecutive = 0
	m.outage.Store(nil)
	s.upSince.Store(int64(now()))
	layer4.Log().Info("upstream "+s.name+" is up", s.logField())
}

// trackedConns are one loop's connections to an address under close_if_unhealthy. Each is noted
// with its check's key, not its monitor, which a reload may replace.
type trackedConns map[Owner]string

func (m *monitor) track(c Owner) {
	conns := m.member.tracked.Get(c.Loop(), func(*eventloop.Loop) trackedConns { return trackedConns{} })
	conns[c] = m.checkKey
	c.OnClose(func(eventloop.Cause, error) { delete(conns, c) })
	if down := m.outage.Load(); down != nil { // since the dial began
		m.cut(c, down.why)
	}
}

func (m *monitor) cut(c Owner, why error) {
	c.Abort(layer4.CauseUpstreamUnavailable, fmt.Errorf("upstream %s is down: %w", m.member.name, why))
}
