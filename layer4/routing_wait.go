package layer4

import (
	"fmt"
	"slices"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
)

// MaxPeek is the most input that a Matcher is given. A client still undecided by then is closed.
const MaxPeek = 64 << 10

// matching is what a connection holds from the first matcher to the next handler.
// While a matcher waits it is the stream's Receiver, and consumes nothing.
type matching struct {
	conn   *Conn
	peeked []byte // only during OnData and OnEOF
	sawEOF bool

	memos    []any
	captures []capture
	decided  map[*Matcher]decision // of the route that waits, once input has come in pieces

	timeout, silence *eventloop.Timer
}

type capture struct{ key, value any }

type decision struct {
	verdict  Verdict
	captures []capture
}

func (c *Conn) beginMatching() *matching {
	if c.matching == nil {
		c.matching = &matching{conn: c}
	}
	return c.matching
}

// ask spares a matcher that has decided from doing so again for each byte that another waits for.
func (m *matching) ask(matcher *Matcher, peeked []byte) Verdict {
	if earlier, ok := m.decided[matcher]; ok {
		m.captures = append(m.captures, earlier.captures...)
		return earlier.verdict
	}
	before := len(m.captures)
	verdict := m.settle((*matcher).Match(m.conn, peeked))
	if verdict != NeedMore && m.decided != nil {
		m.decided[matcher] = decision{verdict, slices.Clone(m.captures[before:])}
	}
	return verdict
}

// settle turns a wait for input that will not come into No.
func (m *matching) settle(verdict Verdict) Verdict {
	if verdict == NeedMore && m.sawEOF {
		return No
	}
	return verdict
}

func (m *matching) keepCaptures() {
	for _, captured := range m.captures {
		m.conn.SetValue(captured.key, captured.value)
	}
	m.captures = nil
}

func (m *matching) waiting() bool { return m.timeout != nil }

func (m *matching) wait() {
	c := m.conn
	router := c.position.router
	m.timeout = eventloop.CallLater(c, time.Duration(router.MatchingTimeout), func() {
		m.giveUp(eventloop.CauseMatchingTimeout, nil)
	})
	if router.OnSilence != nil && len(m.peeked) == 0 {
		m.silence = eventloop.CallLater(c, time.Duration(router.OnSilence.After), m.onSilence)
	}
	c.SetReceiver(m)
}

func (m *matching) OnData(_ *eventloop.Stream, in []byte) int {
	m.silence.Cancel()
	m.peeked = in[:min(len(in), MaxPeek)]
	switch {
	case m.conn.findRoute() != NeedMore:
		m.finish()
	case len(in) >= MaxPeek:
		m.giveUp(eventloop.CauseTooLarge, fmt.Errorf("no route was chosen by the first %d bytes", MaxPeek))
	case m.decided == nil:
		m.decided = map[*Matcher]decision{}
	}
	m.peeked = nil
	return 0
}

func (m *matching) OnEOF(_ *eventloop.Stream, rest []byte) {
	m.peeked, m.sawEOF = rest, true
	m.finish()
}

// silenceKey finds how many bytes a client had sent when a router found it silent.
type silenceKey struct{ *Router }

func (m *matching) onSilence() {
	c := m.conn
	c.SetValue(silenceKey{c.position.router}, c.BytesIn())
	m.finish()
}

// silent holds across the handlers of routes that pass the connection on, until the client speaks.
func (c *Conn) silent() bool {
	router := c.position.router
	return router.OnSilence != nil && c.Value(silenceKey{router}) == c.BytesIn()
}

// enterSilentRoute is findRoute without the routes that wait for input, and with on_silence as the last resort.
func (c *Conn) enterSilentRoute() {
	at := &c.position
	routes := at.router.Routes
	verdict := c.findRoute()
	for ; verdict == NeedMore; verdict = c.findRoute() {
		if run := routes[at.route].run; run != nil {
			at.route = run.last
		}
		at.route++
	}
	if verdict == No || len(routes[at.route-1].matchers) == 0 {
		c.SetValue(silenceKey{at.router}, nil)
		at.enter(&at.router.OnSilence.chain)
	}
}

func (m *matching) finish() {
	m.timeout.Cancel()
	m.silence.Cancel()
	m.timeout, m.silence = nil, nil
	m.conn.SetReceiver(nil)
	m.conn.advance()
}

func (m *matching) giveUp(cause eventloop.Cause, err error) {
	m.conn.matching = nil
	m.conn.CloseWith(cause, err)
}
