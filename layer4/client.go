package layer4

import (
	"crypto/tls"
	"net/netip"
	"slices"
	"strings"

	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/eventloop"
)

// A Client is what is known about a peer: its addresses, the name that it asked for,
// the values that modules keep for it, and its place in the routes. It belongs to one loop.
type Client struct {
	origin Origin
	id     uint64

	// Reach these through shared: in a Client that belongs to a turn, they are unused.
	position   *position // nil before the first route and after the last
	matching   *matching // only while matchers are being asked
	serverName *string
	upstream   *string
	values     *valueList
}

// ID returns the client's number, which no other in this process has.
func (c *Client) ID() uint64 { return c.id }

// Loop returns the loop that the client is on.
func (c *Client) Loop() *eventloop.Loop { return c.origin.Socket().Loop() }

// Routed reports whether the client has reached its last handler.
func (c *Client) Routed() bool {
	p := c.shared().position
	return p == nil || p.isFinal()
}

// IsDatagram reports whether the client sends datagrams, and not a stream.
func (c *Client) IsDatagram() bool {
	_, isFlow := c.origin.Socket().(*eventloop.Flow)
	return isFlow
}

// TLS returns the state of the TLS that a handler has terminated, or nil.
func (c *Client) TLS() *tls.ConnectionState {
	if stream, ok := c.origin.Socket().(*eventloop.Stream); ok {
		return stream.TLS()
	}
	return nil
}

type (
	forwardedKey   struct{}
	forwardedAddrs struct{ remote, local netip.AddrPort }
)

// RemoteAddr returns the client's address. It is zero for a Unix socket.
func (c *Client) RemoteAddr() netip.AddrPort {
	if forwarded, ok := c.Value(forwardedKey{}).(*forwardedAddrs); ok {
		return forwarded.remote
	}
	return c.origin.Socket().RemoteAddr()
}

// LocalAddr returns the address that the client connected to. It is zero for a Unix socket.
func (c *Client) LocalAddr() netip.AddrPort {
	if forwarded, ok := c.Value(forwardedKey{}).(*forwardedAddrs); ok {
		return forwarded.local
	}
	if trace := c.Trace(); trace != nil {
		return trace.Local
	}
	return c.origin.Socket().LocalAddr()
}

// SetAddrs replaces both addresses, for a client that came through another proxy.
// The server applies its limits to the new address, and so may close the connection.
func (c *Client) SetAddrs(remote, local netip.AddrPort) {
	c.SetValue(forwardedKey{}, &forwardedAddrs{remote, local})
	c.origin.AddrsChanged()
}

// Forwarded reports whether the addresses come from SetAddrs.
func (c *Client) Forwarded() bool { return c.Value(forwardedKey{}) != nil }

// CameInOn reports whether dialling address would reach the listening socket that
// accepted the client, or another of its server's on that port. A proxy that did so would loop.
func (c *Client) CameInOn(address netip.AddrPort) bool { return c.origin.ListensOn(address) }

// CameInOnPath is CameInOn for a Unix socket.
func (c *Client) CameInOnPath(path string) bool { return c.origin.ListensOnPath(path) }

// ServerName returns the name that the client asked for by TLS, in lower case, or "".
// Of TLS that is passed through, it is known once a tls matcher has seen the hello.
func (c *Client) ServerName() string {
	if state := c.TLS(); state != nil {
		return strings.ToLower(state.ServerName)
	}
	return textOf(c.shared().serverName)
}

// SetServerName is for a matcher that has read a ClientHello. It takes the name in lower case.
func (c *Client) SetServerName(name string) {
	c = c.shared()
	c.serverName = nil
	if name != "" {
		c.serverName = new(name)
	}
}

// Upstream returns what SetUpstream recorded, or "".
func (c *Client) Upstream() string { return textOf(c.shared().upstream) }

// SetUpstream records where the client was sent, for the access log and the
// admin API. It takes a pointer so that clients can share the text.
func (c *Client) SetUpstream(address *string) { c.shared().upstream = address }

func textOf(text *string) string {
	if text == nil {
		return ""
	}
	return *text
}

// LogField says which client a log entry is about, and which handler has it.
func (c *Client) LogField() zap.Field { return c.logField(c.holder()) }

func (c *Client) logField(holder *label) zap.Field {
	handler := zap.Skip()
	if holder != nil {
		handler = zap.String("handler", holder.handler)
	}
	return zap.Inline(zap.DictObject(
		zap.Uint64("id", c.id), zap.String("server", c.origin.Server()), zap.String("remote_ip", c.remoteIP()), handler,
	))
}

// holder returns the handler that was given this Client, or else the last that the client has reached, or nil.
func (c *Client) holder() *label {
	if t := c.turn(); t != nil {
		return t.label
	}
	for p := c.position; p != nil; p = p.outer {
		if p.step > 0 {
			return p.chain.steps[p.step-1].label
		}
	}
	return nil
}

// valueList is a list, because most clients have no values and the rest have few.
type valueList struct {
	key, value any
	next       *valueList
}

// SetValue keeps a value for later handlers, matchers and placeholders, or with
// nil forgets it. As with a context, the key should be of a type of your own.
func (c *Client) SetValue(key, value any) {
	at := &c.shared().values
	for *at != nil && (*at).key != key {
		at = &(*at).next
	}
	switch v := *at; {
	case v != nil && value != nil:
		v.value = value
	case v != nil:
		*at = v.next
	case value != nil:
		*at = &valueList{key: key, value: value}
	}
}

// Value returns what SetValue or Capture kept under key, or nil.
func (c *Client) Value(key any) any {
	c = c.shared()
	if c.matching != nil {
		for _, captured := range slices.Backward(c.matching.captures) {
			if captured.key == key {
				return captured.value
			}
		}
	}
	for v := c.values; v != nil; v = v.next {
		if v.key == key {
			return v.value
		}
	}
	return nil
}
