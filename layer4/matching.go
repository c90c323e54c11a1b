package layer4

import "slices"

// MaxPeek is the most input that a Matcher is given. A client still undecided by then is closed.
const MaxPeek = 64 << 10

// matching is what a client holds from the first matcher to the next handler.
type matching struct {
	peeked  []byte // only while the input is borrowed
	sawEOF  bool
	waiting bool // for more input

	memos    []any
	captures []capture
	decided  map[*Matcher]decision // of the route that waits, once input has come in pieces
}

type capture struct{ key, value any }

type decision struct {
	verdict  Verdict
	captures []capture
}

func (c *Client) beginMatching() *matching {
	c = c.shared()
	if c.matching == nil {
		c.matching = new(matching)
	}
	return c.matching
}

// endMatching follows a handler, which can consume input and so make what matchers know
// of it stale. A handler that went straight to routes of its own has consumed none.
func (c *Client) endMatching() {
	if c.matching != nil && !c.matching.waiting {
		c.matching = nil
	}
}

func (c *Client) canAsk(matcher Matcher) bool {
	if !c.IsDatagram() {
		return true
	}
	_, ok := matcher.(DatagramMatcher)
	return ok
}

// ask spares a matcher that has decided from doing so again for each byte that another waits for.
func (c *Client) ask(matcher *Matcher, peeked []byte) Verdict {
	m := c.matching
	if !c.canAsk(*matcher) {
		return No
	}
	if earlier, ok := m.decided[matcher]; ok {
		m.captures = append(m.captures, earlier.captures...)
		return earlier.verdict
	}
	before := len(m.captures)
	verdict := m.settle((*matcher).Match(c, peeked))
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

func (c *Client) keepCaptures() {
	for _, captured := range c.matching.captures {
		c.SetValue(captured.key, captured.value)
	}
	c.matching.captures = nil
}
