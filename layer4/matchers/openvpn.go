package matchers

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
)

// A client's first packet is an opcode and a session's ID, followed by:
//
//	plain    no acknowledgements, and the message number 0
//	auth     an HMAC, a packet ID, a time, and then as for plain
//	crypt    a packet ID, a time, an HMAC of 32 bytes, and then as for plain but encrypted
//	crypt2   as for crypt, and then the client's wrapped key, which ends in its own length
const (
	openVPNResetV2 = 7 << 3
	openVPNResetV3 = 10 << 3

	openVPNStart     = 1 + 8
	openVPNEmptyBody = "\x00\x00\x00\x00\x00"
	openVPNReplay    = 4 + 4
	openVPNPlainSize = openVPNStart + len(openVPNEmptyBody)
	openVPNCryptSize = openVPNPlainSize + openVPNReplay + 32
	minOpenVPNKey    = 32 + 256 + 2
	maxOpenVPNKey    = 1024
)

var (
	openVPNDigestSizes = []int{16, 20, 28, 32, 36, 48, 64}
	openVPNKeyOptions  = []string{
		"auth_digest", "client_key", "client_key_file", "client_key_files", "client_keys",
		"group_key", "group_key_direction", "group_key_file", "server_key", "server_key_file",
	}
)

const openVPNKeyAdvice = "ioloop knows OpenVPN by the shape of its first packet, and checks no keys or digests; remove it, or " + directive.AdviceForCaddyL4

// OpenVPN matches a client's first packet, over TCP or UDP, by its shape.
type OpenVPN struct {
	// Modes are "plain", "auth" (tls-auth), "crypt" (tls-crypt) or "crypt2" (tls-crypt-v2). Default: all.
	Modes []string `json:"modes,omitempty"`

	// IgnoreCrypto and IgnoreTimestamp are caddy-l4's names for what this matcher always does.
	IgnoreCrypto    bool `json:"ignore_crypto,omitempty"`
	IgnoreTimestamp bool `json:"ignore_timestamp,omitempty"`

	modes []string
}

// CaddyModule implements caddy.Module.
func (*OpenVPN) CaddyModule() caddy.ModuleInfo { return moduleInfo[OpenVPN]("openvpn") }

// UnmarshalJSON implements json.Unmarshaler.
func (m *OpenVPN) UnmarshalJSON(text []byte) error {
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(text, &fields); err != nil {
		return err
	}
	for _, name := range openVPNKeyOptions {
		if fields[name] != nil {
			return fmt.Errorf("%s: %s", name, openVPNKeyAdvice)
		}
	}
	type plain OpenVPN
	return caddy.StrictUnmarshalJSON(text, (*plain)(m))
}

// Provision implements caddy.Provisioner.
func (m *OpenVPN) Provision(caddy.Context) (err error) {
	m.modes, err = choices("modes", m.Modes, "plain", "auth", "crypt", "crypt2")
	return err
}

// Match implements layer4.Matcher.
func (m *OpenVPN) Match(c *layer4.Client, peeked []byte) layer4.Verdict {
	in, size := newCursor(peeked), len(peeked)
	if !c.IsDatagram() {
		size = in.number(2, openVPNPlainSize, openVPNCryptSize+maxOpenVPNKey)
	}
	opcode := openVPNResetV2
	if size >= openVPNCryptSize+minOpenVPNKey {
		opcode = openVPNResetV3
	}
	in.require(opcode == openVPNResetV3 || size == openVPNPlainSize || slices.Contains(openVPNDigestSizes, size-openVPNPlainSize-openVPNReplay))
	in.number(1, opcode, opcode)
	in.bytes(openVPNStart - 1)
	if body := in.bytes(size - openVPNStart); in.ok() {
		in.require(slices.Contains(m.modes, openVPNMode(body)))
	}
	if c.IsDatagram() {
		return verdictOf(in.ok())
	}
	return in.verdict
}

// openVPNMode takes what follows the session's ID in a packet of a possible size. It returns "" if that fits no mode.
func openVPNMode(body []byte) string {
	size := openVPNStart + len(body)
	switch signed, inClear := bytes.CutSuffix(body, []byte(openVPNEmptyBody)); {
	case size >= openVPNCryptSize+minOpenVPNKey:
		// The packet ID's first byte holds flags.
		if isEarlyPacketID(body[1:4]) && int(binary.BigEndian.Uint16(body[len(body)-2:])) == size-openVPNCryptSize {
			return "crypt2"
		}
	case inClear && size == openVPNPlainSize:
		return "plain"
	case inClear && isEarlyPacketID(signed[len(signed)-openVPNReplay:][:4]):
		return "auth"
	case size == openVPNCryptSize && isEarlyPacketID(body[:4]):
		return "crypt"
	}
	return ""
}

// isEarlyPacketID allows more than 1, since each retransmission takes the next ID.
func isEarlyPacketID(id []byte) bool { return len(bytes.TrimLeft(id, "\x00")) == 1 }

// MatchesDatagrams implements layer4.DatagramMatcher.
func (*OpenVPN) MatchesDatagrams() {}

// UnmarshalCaddyfile reads:
//
//	openvpn {
//		modes plain|auth|crypt|crypt2...
//	}
func (m *OpenVPN) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	line := directive.Read(d)
	for _, option := range line.RestOrBlock() {
		if slices.Contains(openVPNKeyOptions, option.Name) {
			return option.Errorf("%s", openVPNKeyAdvice)
		}
	}
	return readOptions(line.Dispenser(), directive.Options{
		"modes":            directive.List(&m.Modes),
		"ignore_crypto":    directive.Flag(&m.IgnoreCrypto),
		"ignore_timestamp": directive.Flag(&m.IgnoreTimestamp),
	})
}

var _ caddy.Provisioner = (*OpenVPN)(nil)
