package matchers

import (
	"encoding/binary"
	"errors"
	"math"
	"math/bits"
	"net/netip"
	"regexp"
	"strconv"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
	"github.com/caddy-ioloop/ioloop/layer4/netaddr"
)

// From MS-RDPBCGR, section 2.2.1.1.
const (
	rdpHeaderSize      = 11 // TPKT's 4, and X.224's 7
	maxRDPRequest      = 4 + 1 + 254
	rdpNegotiation     = "\x01"
	rdpNegotiationSize = 8
	rdpCorrelationSize = 36
	// rdpShortCookie is how much of a user's name Microsoft's client sends.
	rdpShortCookie = 9
)

// An rdpRequest has at most one of these, from the line of text that a connection request may hold.
type rdpRequest struct {
	cookieHash, customInfo string
	cookieAddress          netip.AddrPort
}

var rdpMessage = newFirstMessage("an rdp matcher", readRDP)

func init() {
	ofAddress := func(text func(netip.AddrPort) string) func(*rdpRequest) string {
		return func(r *rdpRequest) string {
			if !r.cookieAddress.IsValid() {
				return ""
			}
			return text(r.cookieAddress)
		}
	}
	rdpMessage.placeholder("l4.rdp.cookie_hash", func(r *rdpRequest) string { return r.cookieHash })
	rdpMessage.placeholder("l4.rdp.custom_info", func(r *rdpRequest) string { return r.customInfo })
	rdpMessage.placeholder("l4.rdp.cookie_ip", ofAddress(func(a netip.AddrPort) string { return a.Addr().String() }))
	rdpMessage.placeholder("l4.rdp.cookie_port", ofAddress(func(a netip.AddrPort) string { return strconv.Itoa(int(a.Port())) }))
}

func readRDP(in *cursor) rdpRequest {
	in.literal("\x03\x00")
	size := in.number(2, rdpHeaderSize, maxRDPRequest)
	in.number(1, size-5, size-5)
	in.literal("\xe0\x00\x00") // a connection request, to nobody yet
	in.bytes(2)
	in.literal("\x00")

	var line []byte
	left := size - rdpHeaderSize
	if left > 0 && startsWith(in.rest, rdpNegotiation) != layer4.Yes {
		line = in.until('\r', left-len("\r\n"), isText)
		in.literal("\n")
		left -= len(line) + len("\r\n")
	}
	if left > 0 {
		in.require(left == rdpNegotiationSize || left == rdpNegotiationSize+rdpCorrelationSize)
		in.literal(rdpNegotiation)
		in.bytes(1) // flags
		in.literal("\x08\x00")
		in.bytes(left - 4)
	}
	return parseRDPLine(string(line))
}

// rdpToken holds an address and a port, each as a little-endian number.
var rdpToken = regexp.MustCompile(`^Cookie: msts=(\d+)\.(\d+)\.\d+$`)

func parseRDPLine(line string) rdpRequest {
	if name, ok := strings.CutPrefix(line, "Cookie: mstshash="); ok {
		return rdpRequest{cookieHash: name}
	}
	if token := rdpToken.FindStringSubmatch(line); token != nil {
		number, badIP := strconv.ParseUint(token[1], 10, 32)
		port, badPort := strconv.ParseUint(token[2], 10, 16)
		if badIP == nil && badPort == nil {
			ip, _ := netip.AddrFromSlice(binary.LittleEndian.AppendUint32(nil, uint32(number)))
			return rdpRequest{cookieAddress: netip.AddrPortFrom(ip, bits.ReverseBytes16(uint16(port)))}
		}
	}
	return rdpRequest{customInfo: line}
}

// RDP matches the connection request of a Remote Desktop client.
type RDP struct {
	// CookieHash is the user's name in the cookie mstshash, in any letter case.
	CookieHash string `json:"cookie_hash,omitempty"`

	// CookieHashRegexp is a pattern for that name.
	CookieHashRegexp string `json:"cookie_hash_regexp,omitempty"`

	// CookieIPs are IPv4 ranges, one of which must hold the address in the routing token msts.
	CookieIPs []string `json:"cookie_ips,omitempty"`

	// CookiePorts are for the port in that token.
	CookiePorts []uint16 `json:"cookie_ports,omitempty"`

	// CustomInfo is the text that a client sends in place of both, as its "load balance info".
	CustomInfo string `json:"custom_info,omitempty"`

	// CustomInfoRegexp is a pattern for that text.
	CustomInfoRegexp string `json:"custom_info_regexp,omitempty"`

	hash, info textRule
	ips        netaddr.Ranges
}

// CaddyModule implements caddy.Module.
func (*RDP) CaddyModule() caddy.ModuleInfo { return moduleInfo[RDP]("rdp") }

// Provision implements caddy.Provisioner.
func (m *RDP) Provision(ctx caddy.Context) (err error) {
	rdpMessage.source.Provide(ctx)
	m.hash, err = loadTextRule(ctx, "cookie_hash", m.CookieHash, m.CookieHashRegexp)
	if err != nil {
		return err
	}
	m.info, err = loadTextRule(ctx, "custom_info", m.CustomInfo, m.CustomInfoRegexp)
	if err != nil {
		return err
	}
	if m.hash.given() && m.info.given() || m.needsToken() && (m.hash.given() || m.info.given()) {
		return errors.New("a request has only one of cookie_hash, custom_info, and cookie_ip with cookie_port; give each a matcher of its own")
	}
	m.ips, err = parseIPv4Ranges("cookie_ip", m.CookieIPs)
	return err
}

func (m *RDP) needsToken() bool { return len(m.CookieIPs)+len(m.CookiePorts) > 0 }

// Match implements layer4.Matcher.
func (m *RDP) Match(c *layer4.Client, peeked []byte) layer4.Verdict {
	request, verdict := rdpMessage.peek(c, peeked)
	if verdict != layer4.Yes {
		return verdict
	}
	if token := request.cookieAddress; m.needsToken() {
		return verdictOf(token.IsValid() && (m.ips.Empty() || m.ips.Contains(token.Addr())) && noneOrHas(m.CookiePorts, token.Port()))
	}
	return verdictOf(m.hash.allows(c, request.cookieHash, sameRDPUser) && m.info.allows(c, request.customInfo, identical))
}

func sameRDPUser(wanted, cookie string) bool {
	if len(cookie) == rdpShortCookie {
		wanted = wanted[:min(len(wanted), rdpShortCookie)]
	}
	return strings.EqualFold(wanted, cookie)
}

// UnmarshalCaddyfile reads:
//
//	rdp {
//		cookie_hash <name>
//		cookie_hash_regexp <pattern>
//		cookie_ip <range>...
//		cookie_port <port>...
//		custom_info <text>
//		custom_info_regexp <pattern>
//	}
func (m *RDP) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	return readOptions(d, directive.Options{
		"cookie_hash":        directive.String(&m.CookieHash),
		"cookie_hash_regexp": directive.String(&m.CookieHashRegexp),
		"cookie_ip":          rangesOption(&m.CookieIPs),
		"cookie_port":        numbersOption(&m.CookiePorts, math.MaxUint16),
		"custom_info":        directive.String(&m.CustomInfo),
		"custom_info_regexp": directive.String(&m.CustomInfoRegexp),
	})
}

var _ caddy.Provisioner = (*RDP)(nil)
