package matchers

import (
	"fmt"
	"math"
	"net/netip"
	"slices"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
	"github.com/caddy-ioloop/ioloop/layer4/netaddr"
)

const maxSOCKS4User = 512

// socks4Commands are in the order of their codes, which start at 1.
var socks4Commands = []string{"connect", "bind"}

// SOCKS4 matches the request of a SOCKS4 or SOCKS4a client.
type SOCKS4 struct {
	// Commands are CONNECT or BIND. Default: both.
	Commands []string `json:"commands,omitempty"`

	// Networks are IPv4 ranges, one of which must hold the destination. SOCKS4a sends 0.0.0.x for a name.
	Networks []string `json:"networks,omitempty"`

	// Ports are the destination's.
	Ports []uint16 `json:"ports,omitempty"`

	commands []string
	networks netaddr.Ranges
}

// CaddyModule implements caddy.Module.
func (*SOCKS4) CaddyModule() caddy.ModuleInfo { return moduleInfo[SOCKS4]("socks4") }

// Provision implements caddy.Provisioner.
func (m *SOCKS4) Provision(caddy.Context) (err error) {
	m.commands, err = choices("commands", m.Commands, socks4Commands...)
	if err != nil {
		return err
	}
	m.networks, err = parseIPv4Ranges("networks", m.Networks)
	return err
}

// parseIPv4Ranges is for a protocol whose field holds four bytes.
func parseIPv4Ranges(option string, texts []string) (netaddr.Ranges, error) {
	words, err := expandList(texts)
	if err != nil {
		return netaddr.Ranges{}, fmt.Errorf("%s: %w", option, err)
	}
	for _, word := range words {
		if prefix, err := netaddr.ParseRange(word); err == nil && prefix.Addr().Is6() {
			return netaddr.Ranges{}, fmt.Errorf("%s: %s can never match, as this protocol has only IPv4 addresses; remove it", option, word)
		}
	}
	ranges, err := netaddr.ParseRanges(words)
	if err != nil {
		return ranges, fmt.Errorf("%s: %w", option, err)
	}
	return ranges, nil
}

// Match implements layer4.Matcher.
func (m *SOCKS4) Match(_ *layer4.Client, peeked []byte) layer4.Verdict {
	in := newCursor(peeked)
	in.literal("\x04")
	command := in.number(1, 1, len(socks4Commands))
	in.require(in.ok() && slices.Contains(m.commands, socks4Commands[command-1]))
	in.require(noneOrHas(m.Ports, uint16(in.number(2, 0, math.MaxUint16))))
	destination, _ := netip.AddrFromSlice(in.bytes(4))
	in.require(m.networks.Empty() || m.networks.Contains(destination))
	in.until(0, maxSOCKS4User, isText)
	return in.verdict
}

// UnmarshalCaddyfile reads:
//
//	socks4 {
//		commands CONNECT|BIND...
//		networks <range>...
//		ports <port>...
//	}
func (m *SOCKS4) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	return readOptions(d, directive.Options{
		"commands": directive.List(&m.Commands),
		"networks": rangesOption(&m.Networks),
		"ports":    numbersOption(&m.Ports, math.MaxUint16),
	})
}

var _ caddy.Provisioner = (*SOCKS4)(nil)
