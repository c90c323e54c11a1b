package matchers

import (
	"encoding/binary"
	"fmt"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
)

// From WireGuard's protocol description.
const (
	wireGuardInitiation     = 1
	wireGuardInitiationSize = 148
	wireGuardTransport      = 4
	minWireGuardTransport   = 32
	wireGuardCounterAt      = 8
	// maxWireGuardCounter is far more messages than fit in the three minutes that a key lasts.
	maxWireGuardCounter = 1 << 40
)

// WireGuard matches a handshake initiation. It also matches a transport
// message, so that a peer whose session has expired comes back at once.
type WireGuard struct {
	// Zero is for peers that fill the three reserved bytes after the type. It is a
	// message's first four bytes as a little-endian number, with 0 for the type.
	Zero uint32 `json:"zero,omitempty"`
}

// CaddyModule implements caddy.Module.
func (*WireGuard) CaddyModule() caddy.ModuleInfo { return moduleInfo[WireGuard]("wireguard") }

// Provision implements caddy.Provisioner.
func (m *WireGuard) Provision(ctx caddy.Context) error {
	if byte(m.Zero) != 0 {
		return fmt.Errorf("%d has a lowest byte that is not 0, where the message's type goes; for the reserved bytes 00 77 FF, write 0xFF770000", m.Zero)
	}
	return requireDatagrams(ctx)
}

// Match implements layer4.Matcher.
func (m *WireGuard) Match(c *layer4.Client, datagram []byte) layer4.Verdict {
	if !c.IsDatagram() || len(datagram) < minWireGuardTransport {
		return layer4.No
	}
	switch binary.LittleEndian.Uint32(datagram) ^ m.Zero {
	case wireGuardInitiation:
		return verdictOf(len(datagram) == wireGuardInitiationSize)
	case wireGuardTransport: // the counter tells it from a DNS query whose ID is 0x0400
		return verdictOf(binary.LittleEndian.Uint64(datagram[wireGuardCounterAt:]) < maxWireGuardCounter)
	}
	return layer4.No
}

// MatchesDatagrams implements layer4.DatagramMatcher.
func (*WireGuard) MatchesDatagrams() {}

// MatchesOnlyDatagrams implements layer4.DatagramOnlyMatcher.
func (*WireGuard) MatchesOnlyDatagrams() {}

// UnmarshalCaddyfile reads `wireguard [<zero>]`.
func (m *WireGuard) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	line := directive.Read(d)
	if len(line.Args) == 0 {
		return line.NoBlock()
	}
	return directive.Value(&m.Zero, "a number of 32 bits", "0xFF770000", func(text string) (uint32, bool) {
		n, err := parseNumber(text)
		return uint32(n), err == nil
	})(line)
}

var _ caddy.Provisioner = (*WireGuard)(nil)
