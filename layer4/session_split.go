package layer4

import (
	"net/netip"

	"github.com/caddy-ioloop/ioloop/eventloop"
)

// A Splitter tells a session's datagrams from the others that come from its client's port.
type Splitter interface {
	// Claim is asked about each later datagram. One that no session claims is routed afresh, as a new session.
	// Of one session's splitters, NotMine beats Mine, which beats MaybeMine.
	Claim(datagram []byte) eventloop.Claim

	// Replied sees each datagram that s sends to the client.
	Replied(s *Session, datagram []byte)
}

// Split is for a matcher of a protocol that has several connections on one client
// port. Call it once for a client, whatever the verdict. It does nothing to a stream.
func (c *Client) Split(splitter Splitter) {
	if host, ok := c.origin.(SessionOrigin); ok {
		host.Split(splitter)
	}
}

// RouteAlone is for a matcher of a protocol in which each datagram is a request of its own. The session takes no
// other datagram, so NeedMore counts as No, and it ends with its first reply. It does nothing to a stream.
func (c *Client) RouteAlone() {
	if host, ok := c.origin.(SessionOrigin); ok {
		host.Socket().(*eventloop.Flow).CloseRead()
		host.EndAfterReplies(1)
		c.beginMatching().sawEOF = true
	}
}

// PreferUpstream is for a matcher that knows where an earlier session of the same connection went. It does nothing to a stream.
func (c *Client) PreferUpstream(address netip.AddrPort) {
	if host, ok := c.origin.(SessionOrigin); ok {
		host.PreferUpstream(address)
	}
}

// PreferredUpstream returns what a matcher prefers, or else where handler sent another session of the client's port, or zero.
func (s *Session) PreferredUpstream(handler any) netip.AddrPort {
	return s.host().PreferredUpstream(handler)
}

// Join says where handler is sending a session. If it sent another of the client's port there, that one takes over this
// one's held datagrams and splitters, this one is closed, and Join returns true. A port has at most four upstreams.
func (s *Session) Join(handler any, upstream netip.AddrPort) bool {
	return s.host().Join(handler, upstream)
}

// UpstreamAddr returns what Join was last told, for a session that has a Splitter.
func (s *Session) UpstreamAddr() netip.AddrPort { return s.host().UpstreamAddr() }
