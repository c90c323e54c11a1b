package upstream

import (
	"errors"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/layer4"
)

// A server that only listens may end its own side as soon as it accepts. That looks the same as a server
// that has closed, until bytes are sent after the end: one that has closed answers them with a reset.
// A probe has no bytes that are safe to send, so a pool learns this from a client's.

// What a pool has learnt about its upstreams, which all speak one protocol.
const (
	mayOnlyListen int32 = iota
	onlyListen
	sendReplies // one has sent a byte, which settles it
)

// MayOnlyListen reports whether the pool has yet to learn if an end before the first byte is a failure.
func (s *Search) MayOnlyListen() bool { return s.pool.replies.Load() == mayOnlyListen }

// ExpectsEnd reports whether the client's bytes should wait for the upstream's end, so that they can settle that question.
func (s *Search) ExpectsEnd() bool {
	return s.MayOnlyListen() && s.entry.passive != nil && s.entry.passive.endsEarly()
}

// ReactionTime is how long the upstream may take to end its side, or to answer bytes with a reset.
func (s *Search) ReactionTime() time.Duration { return max(probeTime, 4*(s.connectedAt-s.began)) }

// AcceptEnd is for an upstream that has ended its side before its first byte. It reports whether that is no failure.
func (s *Search) AcceptEnd() bool {
	listens := s.pool.replies.Load() == onlyListen
	if listens && s.entry.passive != nil {
		s.entry.passive.noteSuccess(s.began)
	}
	return listens || s.pool.config.HealthChecks.Passive.failDuration() == 0
}

// Listened says that the upstream has taken bytes after its end, and has sent no reset within ReactionTime.
func (s *Search) Listened() {
	p := s.pool
	if s.entry.passive != nil && !s.ExpectsEnd() { // it may have ended because of what this client sent
		return
	}
	if !p.replies.CompareAndSwap(mayOnlyListen, onlyListen) {
		return
	}
	layer4.Log().Info("the upstreams of "+p.String()+" only listen, so ending their side at once is no failure", p.logFields()...)
	for _, e := range p.snapshot.Load().entries {
		e.member.onlyListens.Store(true)
		if passive := e.passive; passive != nil {
			passive.loop.Post(func() {
				if passive.endsEarly() {
					passive.noteSuccess(now())
				}
			})
		}
	}
}

// endsEarly reports whether the member is failing because it ended its side before its first byte.
func (p *passive) endsEarly() bool {
	failing := p.outage.Load()
	return failing != nil && errors.Is(failing.why, ErrClosedEarly)
}

func (p *Pool) noteReply() {
	if p.replies.Load() != sendReplies && p.replies.Swap(sendReplies) == onlyListen {
		p.unmarkMembers()
	}
}

// WatchForReset makes the pool learn again if the upstream resets this connection soon. It has then closed,
// so a pool that is taken to only listen would otherwise hide that failure for good.
func (s *Search) WatchForReset(server *eventloop.Stream) {
	if s.pool.replies.Load() != onlyListen {
		return
	}
	m, until := s.entry.member, s.connectedAt+earlyTime
	server.OnClose(func(cause eventloop.Cause, _ error) {
		if cause != eventloop.CauseReset || now() >= until {
			return
		}
		m.eachEntry(func(e *entry) {
			if e.pool.replies.CompareAndSwap(onlyListen, mayOnlyListen) {
				e.pool.unmarkMembers()
			}
		})
	})
}

func (p *Pool) unmarkMembers() {
	if s := p.snapshot.Load(); s != nil { // or it is still joining
		for _, e := range s.entries {
			e.member.onlyListens.Store(false)
		}
	}
}

// shareListening is for an entry that joins. Members carry what a pool has learnt through reloads.
func (e *entry) shareListening() {
	if e.member.onlyListens.Load() {
		e.pool.replies.CompareAndSwap(mayOnlyListen, onlyListen)
	} else if e.pool.replies.Load() == onlyListen {
		e.member.onlyListens.Store(true)
	}
}
