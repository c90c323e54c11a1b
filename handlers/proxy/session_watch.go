package proxy

import (
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/root"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/upstream/pool"
)

const (
	// watchInterval is how often a loop that has sessions looks at their upstreams.
	watchInterval = 250 * time.Millisecond
	// watchShare is how many links one callback may end.
	watchShare = 128

	// goneAfter is how long an upstream that is no longer listed must have been silent for its session to leave it.
	goneAfter = 30 * time.Second
	// spareAfter is how long a link of a session with requests stays, once it is owed nothing and will get no more datagrams.
	spareAfter = time.Second
)

var (
	errUnlisted = errors.New("is no longer listed")
	errDraining = errors.New("is draining")
	errNoReply  = errors.New("no reply to a session, or to any other since")
)

// watches has sessions follow their pools. It asks about each upstream, and looks at the
// links only of one that is amiss, so that a datagram costs nothing and an idle session no timer.
type watches struct{ layer4.PerLoop[*watch] }

func watchesOf(r *root.Root) *watches {
	return root.Get(r, func(*root.Root) *watches { return new(watches) })
}

// A watch has one loop's links. It has a timer while it has any group.
type watch struct {
	loop   *eventloop.Loop
	groups map[groupKey]*linkGroup
}

// linkRules are what a link keeps of its options.
type linkRules struct {
	OneWay   bool          // responses 0
	Patience time.Duration // for a reply, with responses above 0
	OwnPort  bool          // a failure on another port says nothing of the upstream
}

type groupKey struct {
	linkRules
	seat pool.Seat
	ip   netip.Addr
	pool *pool.Pool // from which the links' sessions choose again, with requests
}

// A linkGroup is the links that are judged alike.
type linkGroup struct {
	groupKey
	links []*flowLink
}

func (all *watches) add(l *flowLink, rules linkRules, p *pool.Pool) {
	w := all.Get(l.client.Loop(), func(loop *eventloop.Loop) *watch { return &watch{loop, map[groupKey]*linkGroup{}} })
	key := groupKey{rules, l.lease.Seat(), l.server.RemoteAddr().Addr(), p}
	g := w.groups[key]
	if g == nil {
		if len(w.groups) == 0 {
			eventloop.CallLater(w.loop, watchInterval, w.look)
		}
		g = &linkGroup{groupKey: key}
		w.groups[key] = g
	}
	l.group, l.place = g, int32(len(g.links))
	g.links = append(g.links, l)
}

func (l *flowLink) leaveGroup() {
	g := l.group
	if g == nil {
		return
	}
	last := len(g.links) - 1
	moved := g.links[last]
	g.links[l.place], moved.place = moved, l.place
	g.links[last] = nil
	g.links, l.group = g.links[:last], nil
}

func (w *watch) look() {
	share := watchShare
	for key, g := range w.groups {
		share = g.review(share)
		if len(g.links) == 0 {
			delete(w.groups, key)
		}
	}
	switch {
	case len(w.groups) == 0:
	case share == 0:
		eventloop.CallLater(w.loop, 0, w.look)
	default:
		eventloop.CallLater(w.loop, watchInterval, w.look)
	}
}

// review ends up to share links, and returns what is left of that.
func (g *linkGroup) review(share int) int {
	if len(g.links) == 0 {
		return share
	}
	now, standing := g.links[0].server.Host().Now(), g.seat.Standing(g.ip)
	silent := g.Patience > 0 && now-g.seat.SilentSince() >= g.Patience
	if standing == (pool.Standing{}) && !silent && !g.outdated() {
		return share
	}
	for i := len(g.links) - 1; i >= 0 && share > 0; i-- { // a link that ends is replaced by one that has been seen
		l := g.links[i]
		if l.isIgnored() && now-l.ignoredAt >= g.Patience {
			l.blameSilence()
		}
		if g.outdated() {
			l.client.CloseRead()
		}
		if cause, why := l.judge(standing, now); cause != eventloop.CauseNone {
			l.end(cause, why)
			share--
		}
	}
	return share
}

// outdated reports whether the links' sessions choose from a pool that a reload has replaced.
func (g *linkGroup) outdated() bool { return g.pool != nil && g.pool.Replaced() }

// isIgnored reports whether the link waits for a reply to a datagram, and its upstream has answered nobody since that.
func (l *flowLink) isIgnored() bool { return l.ignoredAt >= l.group.seat.SilentSince() }

// blameSilence counts a failure. The next takes another datagram, and another wait.
func (l *flowLink) blameSilence() {
	l.ignoredAt = 0
	l.blame(errNoReply)
	if l.alone {
		l.client.CloseRead() // a late reply still arrives, and the client's next datagram is routed afresh
	}
}

// judge returns why a link must end, or CauseNone.
func (l *flowLink) judge(standing pool.Standing, now time.Duration) (eventloop.Cause, error) {
	leave := func(why error) (eventloop.Cause, error) {
		return layer4.CauseUpstreamUnavailable, fmt.Errorf("upstream %s %w", l.server.RemoteAddr(), why)
	}
	switch oneWay := l.group.OneWay; {
	case standing.Down != nil && l.askedAt != 0 && now-l.askedAt >= deadAfter:
		return layer4.CauseUpstreamUnavailable, standing.Down
	case standing.Down != nil && !l.alone && l.server.IdleFor() >= deadAfter: // it gets no further datagram to leave unanswered
		return layer4.CauseUpstreamUnavailable, standing.Down
	case standing.Draining && oneWay:
		return leave(errDraining)
	case standing.Unlisted && oneWay:
		return leave(errUnlisted)
	case !l.alone && (standing != pool.Standing{} || l.group.outdated()) && l.isSpare():
		return eventloop.CauseDone, nil
	case standing.Unknown && now-l.heardAt >= goneAfter:
		return leave(errUnlisted)
	}
	return eventloop.CauseNone, nil
}

// isSpare reports whether a link that will not be chosen again has had its replies, or has waited long enough for them.
func (l *flowLink) isSpare() bool {
	idle := l.server.IdleFor()
	return idle >= goneAfter || idle >= spareAfter && l.server.Host().Owed() == 0
}
