package matchers

import (
	"errors"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/netaddr"
)

// byAddress is the restriction of a matcher that looks at the client's address.
const byAddress = "depends on the client's address"

// RemoteIP matches the client's address. It waits for no input.
type RemoteIP struct{ IPRanges }

// CaddyModule implements caddy.Module.
func (*RemoteIP) CaddyModule() caddy.ModuleInfo { return moduleInfo[RemoteIP]("remote_ip") }

// Provision implements caddy.Provisioner.
func (m *RemoteIP) Provision(ctx caddy.Context) error {
	layer4.Restrict(ctx, byAddress)
	return m.IPRanges.Provision(ctx)
}

// Match implements layer4.Matcher.
func (m *RemoteIP) Match(c *layer4.Client, _ []byte) layer4.Verdict {
	return verdictOf(m.parsed.Contains(c.RemoteAddr().Addr()))
}

// LocalIP matches the address that the client connected to. It waits for no input.
type LocalIP struct{ IPRanges }

// CaddyModule implements caddy.Module.
func (*LocalIP) CaddyModule() caddy.ModuleInfo { return moduleInfo[LocalIP]("local_ip") }

// Match implements layer4.Matcher.
func (m *LocalIP) Match(c *layer4.Client, _ []byte) layer4.Verdict {
	return verdictOf(m.parsed.Contains(c.LocalAddr().Addr()))
}

// IPRanges is a set of IP addresses.
type IPRanges struct {
	// Ranges are addresses, CIDR ranges or "private_ranges". An IPv4-mapped address is IPv4.
	// An empty list matches nobody.
	Ranges []string `json:"ranges,omitempty"`

	parsed netaddr.Ranges
}

// Provision implements caddy.Provisioner.
func (r *IPRanges) Provision(caddy.Context) (err error) {
	if r.Ranges == nil {
		return errors.New("there is no range; write for example 10.0.0.0/8")
	}
	r.parsed, err = netaddr.ParseRanges(r.Ranges)
	return err
}

// MatchesDatagrams implements layer4.DatagramMatcher.
func (*IPRanges) MatchesDatagrams() {}

// UnmarshalCaddyfile reads `<name> <range>...`.
func (r *IPRanges) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	line, err := readLine(d)
	if err != nil {
		return err
	}
	return rangesOption(&r.Ranges)(line)
}

var _ caddy.Provisioner = (*IPRanges)(nil)
