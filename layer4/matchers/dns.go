package matchers

import (
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/miekg/dns"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
	"github.com/caddy-ioloop/ioloop/layer4/split"
)

// From RFC 1035, section 4.1.
const (
	dnsHeaderSize = 12
	minDNSQuery   = dnsHeaderSize + 1 + 2 + 2
	maxDNSName    = 255
	maxDNSLabel   = 63
)

// A dnsQuestion is what a query asks.
type dnsQuestion struct {
	name        []byte // as on the wire
	kind, class uint16
}

// readDNSQuery reads a request of at most size bytes, up to the end of its question.
// It allows only one: a server would refuse more (RFC 9619), or answer what no rule has seen.
func readDNSQuery(in *cursor, size int) (q dnsQuestion) {
	in.bytes(2) // the ID
	switch opcode := in.number(1, 0, math.MaxInt8) >> 3; opcode {
	case dns.OpcodeQuery, dns.OpcodeNotify, dns.OpcodeUpdate:
	default:
		in.require(false)
	}
	const reservedAndCode = 0x4f
	in.require(in.number(1, 0, math.MaxUint8)&reservedAndCode == 0)
	in.number(2, 1, 1)
	for range 3 {
		const minRecord = 11
		in.number(2, 0, (size-minDNSQuery)/minRecord)
	}

	name, room := in.rest, min(maxDNSName, size-dnsHeaderSize-4)
	for in.ok() {
		label := in.number(1, 0, min(maxDNSLabel, max(0, room-2)))
		if label == 0 {
			break
		}
		in.bytes(label)
		room -= 1 + label
	}
	q.name = name[:len(name)-len(in.rest)]
	q.kind, q.class = uint16(in.number(2, 0, math.MaxUint16)), uint16(in.number(2, 0, math.MaxUint16))
	return q
}

func isDNSQuery(datagram []byte) bool {
	in := newCursor(datagram)
	readDNSQuery(in, len(datagram))
	return in.ok()
}

// DNS matches a query by its question. On UDP each query is routed by itself, and on TCP the first one decides.
type DNS struct {
	// Allow are rules of which, if there are no others, one must match.
	Allow []*DNSRule `json:"allow,omitempty"`

	// Deny are rules of which none may match.
	Deny []*DNSRule `json:"deny,omitempty"`

	// DefaultDeny denies a query that matches no rule, when there are rules of both kinds.
	DefaultDeny bool `json:"default_deny,omitempty"`

	// PreferAllow allows a query that matches rules of both kinds.
	PreferAllow bool `json:"prefer_allow,omitempty"`

	allow, deny dnsRules
}

// CaddyModule implements caddy.Module.
func (*DNS) CaddyModule() caddy.ModuleInfo { return moduleInfo[DNS]("dns") }

// Provision implements caddy.Provisioner.
func (m *DNS) Provision(caddy.Context) (err error) {
	if m.DefaultDeny && m.Allow == nil {
		return errors.New("default_deny with no allow rule denies every query; add for example allow example.com")
	}
	m.allow, err = loadDNSRules(m.Allow)
	if err != nil {
		return fmt.Errorf("allow: %w", err)
	}
	m.deny, err = loadDNSRules(m.Deny)
	if err != nil {
		return fmt.Errorf("deny: %w", err)
	}
	return nil
}

// Match implements layer4.Matcher.
func (m *DNS) Match(c *layer4.Client, peeked []byte) layer4.Verdict {
	in, size := newCursor(peeked), len(peeked)
	if !c.IsDatagram() {
		size = in.number(2, minDNSQuery, math.MaxUint16)
	}
	question := readDNSQuery(in, size)
	switch {
	case c.IsDatagram() && !in.ok():
		split.Add(c.Session(), notDNS{})
		return layer4.No
	case !in.ok():
		return in.verdict
	case c.IsDatagram():
		c.Session().RouteAlone()
	}
	return verdictOf(m.allows(question))
}

func (m *DNS) allows(q dnsQuestion) bool {
	if m.Allow == nil && m.Deny == nil {
		return true
	}
	name, _, err := dns.UnpackDomainName(q.name, 0)
	name = strings.ToLower(name)
	switch allowed, denied := m.allow.match(name, q), m.deny.match(name, q); {
	case err != nil:
		return false
	case allowed && denied:
		return m.PreferAllow
	case allowed || denied:
		return allowed
	}
	return !m.DefaultDeny && (m.Allow == nil || len(m.Deny) > 0)
}

// MatchesDatagrams implements layer4.DatagramMatcher.
func (*DNS) MatchesDatagrams() {}

// notDNS keeps queries out of a session that began with something else, so that they pass the rules too.
type notDNS struct{}

func (notDNS) Claim(datagram []byte) eventloop.Claim {
	if isDNSQuery(datagram) {
		return eventloop.NotMine
	}
	return eventloop.MaybeMine
}

func (notDNS) Replied(*layer4.Session, []byte) {}

// UnmarshalCaddyfile reads the following, where * is any value:
//
//	dns {
//		allow|deny <name> [<type> [<class>]]
//		allow_regexp|deny_regexp <name> [<type> [<class>]]
//		default_deny
//		prefer_allow
//	}
func (m *DNS) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	return readOptions(d, directive.Options{
		"allow":        dnsRuleOption(&m.Allow),
		"allow_regexp": dnsRuleOption(&m.Allow),
		"deny":         dnsRuleOption(&m.Deny),
		"deny_regexp":  dnsRuleOption(&m.Deny),
		"default_deny": directive.Flag(&m.DefaultDeny),
		"prefer_allow": directive.Flag(&m.PreferAllow),
	})
}

var _ caddy.Provisioner = (*DNS)(nil)
