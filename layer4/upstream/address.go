package upstream

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/caddy-ioloop/ioloop/internal/servername"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
	"github.com/caddy-ioloop/ioloop/layer4/netaddr"
)

// An Address is somewhere to connect to.
type Address struct {
	Network, Dial string         // for a Dialer
	Host          string         // empty for a Unix socket
	Literal       netip.AddrPort // if the host is an IP address
	Name          string         // the one spelling by which logs, metrics and operators know it
}

// WithPort returns the same host's address on another port.
func (t *Address) WithPort(port uint16) *Address {
	return new(tcpTarget(t.Network, t.Host, port))
}

// Reaches is false if ip is of the version that the address's network leaves out.
func (t *Address) Reaches(ip netip.Addr) bool { return reaches(t.Network, ip) }

func tcpTarget(network, host string, port uint16) Address {
	t := Address{Host: strings.ToLower(host)}
	if ip, err := netip.ParseAddr(host); err == nil {
		t.Host, t.Literal = ip.Unmap().String(), netip.AddrPortFrom(ip.Unmap(), port)
	}
	t.Dial = net.JoinHostPort(t.Host, strconv.Itoa(int(port)))
	return t.on(network)
}

func (t Address) on(network string) Address {
	t.Network, t.Name = network, t.Dial
	if network != "tcp" && network != "udp" { // which are one member
		t.Name = network + "/" + t.Dial
	}
	return t
}

// Port is zero for a Unix socket.
func (t *Address) Port() uint16 {
	if t.Literal.IsValid() {
		return t.Literal.Port()
	}
	if t.Network == "unix" {
		return 0
	}
	port, _ := strconv.ParseUint(t.Dial[strings.LastIndexByte(t.Dial, ':')+1:], 10, 16)
	return uint16(port)
}

// ipVersion returns "4", "6", or "" for a network that has both.
func ipVersion(network string) string { return network[len(strings.TrimRight(network, "46")):] }

func parseTarget(text string) (Address, error) {
	address, err := netaddr.Parse(text)
	if err != nil {
		return Address{}, err
	}
	if address.IsUnixNetwork() {
		return Address{Dial: address.Host}.on("unix"), nil
	}
	host := cmp.Or(address.Host, "127.0.0.1")
	if _, err := netip.ParseAddr(host); err != nil && !servername.IsHost(host) {
		return Address{}, fmt.Errorf("%q is not a host name or an IP address; write for example db.internal:5432", host)
	}
	if address.PortRangeSize() > 1 {
		return Address{}, fmt.Errorf("%q is a range of ports; to keep the port that the client connected to, write %s; "+
			"to balance across the ports, write an upstream for each",
			text, net.JoinHostPort(host, "{l4.conn.local_port}"))
	}
	return tcpTarget(address.Network, host, uint16(address.StartPort)), nil
}

// An addressTemplate is an address with placeholders. Its network and the place of its
// colon are settled when the config loads, so that no value can reach beyond its own part.
type addressTemplate struct {
	network string
	host    layer4.Template
	port    layer4.Template // if this is empty, host expands to host:port
}

// refuseScheme is for an address with placeholders that starts as a URL does. Its advice leaves out any password.
func refuseScheme(text string) error {
	scheme, rest, found := strings.Cut(text, "://")
	if !found || strings.ContainsAny(scheme, "/{") {
		return nil
	}
	address, _, _ := strings.Cut(rest[strings.LastIndexByte(rest, '@')+1:], "/")
	return fmt.Errorf("an address has no scheme such as %s://; write %s", scheme, address)
}

func compileAddress(parts layer4.Template) (*addressTemplate, error) {
	t := &addressTemplate{network: "tcp"}
	if network, rest, found := strings.Cut(parts[0].Text, "/"); found {
		address, err := netaddr.Parse(network + "/host:1")
		if err != nil || address.IsUnixNetwork() {
			return nil, fmt.Errorf("an address with a placeholder must be TCP or UDP, not %s; write a fixed one, or %s", network, directive.AdviceForCaddyL4)
		}
		t.network, parts[0].Text = address.Network, rest
	}

	t.host = parts
	for i, part := range parts {
		if colon := strings.LastIndexByte(part.Text, ':'); colon >= 0 {
			t.host = append(slices.Clone(parts[:i]), layer4.Part{Text: strings.TrimSuffix(part.Text[:colon], "]")})
			t.host[0].Text = strings.TrimPrefix(t.host[0].Text, "[")
			t.port = append(layer4.Template{{Text: part.Text[colon+1:]}}, parts[i+1:]...)
		}
	}
	isEmpty := func(part layer4.Part) bool { return part.Name == "" && part.Text == "" }
	t.host, t.port = slices.DeleteFunc(t.host, isEmpty), slices.DeleteFunc(t.port, isEmpty)
	if len(t.host) == 0 {
		t.host = layer4.Template{{Text: "127.0.0.1"}}
	}
	last := t.host[len(t.host)-1]
	if len(t.port) == 0 && slices.Contains([]string{"", "l4.tls.server_name", "l4.conn.remote_ip"}, last.Name) {
		return nil, errors.New("has no port; end it in for example :443")
	}
	for i, part := range t.host {
		if len(t.port) > 0 && part.Name == "l4.http.host" {
			t.host[i].Value = withoutPort(part.Value)
		}
	}
	return t, t.checkFixedText()
}

// withoutPort is for a Host field, in which a client names the port unless that is the scheme's own.
func withoutPort(field layer4.Placeholder) layer4.Placeholder {
	return func(c *layer4.Client) (string, bool) {
		value, ok := field(c)
		return (&url.URL{Host: value}).Hostname(), ok
	}
}

// checkFixedText refuses a template that no values could make an address of.
func (t *addressTemplate) checkFixedText() error {
	sample := func(parts layer4.Template) (text string) {
		for _, part := range parts {
			text += cmp.Or(part.Text, "1")
		}
		return text
	}
	if !servername.IsHost(sample(t.host)) {
		return errors.New("the text around its placeholders cannot be part of a host name; write for example {l4.tls.server_name}.internal:443")
	}
	if len(t.port) > 0 {
		_, err := netaddr.ParsePort(sample(t.port))
		return err
	}
	return nil
}

func (t *addressTemplate) hasFixedHost() bool {
	_, fixed := t.host.Fixed()
	return fixed
}

// fixedTarget names a template that has a fixed host. It has no address to dial.
func (t *addressTemplate) fixedTarget() Address {
	host, _ := t.host.Fixed()
	fixed, port := tcpTarget(t.network, host, 0), ""
	for _, part := range t.port {
		port += cmp.Or(part.Text, "{"+part.Name+"}")
	}
	fixed.Dial = net.JoinHostPort(fixed.Host, port)
	return fixed.on(t.network)
}

func (t *addressTemplate) expand(c *layer4.Client, allowed HostPatterns) (*Address, error) {
	host, hostErr := t.host.Expand(c)
	portText, portErr := t.port.Expand(c)
	err := cmp.Or(hostErr, portErr)
	if err == nil && len(t.port) == 0 {
		host, portText, err = net.SplitHostPort(host)
	}
	if err != nil {
		return nil, err
	}
	port, err := netaddr.ParsePort(portText)
	if err != nil {
		return nil, err
	}
	if !servername.IsHost(host) {
		return nil, fmt.Errorf("%.300q is not a host name or an IP address", host)
	}
	to := tcpTarget(t.network, host, port)
	if len(allowed) > 0 && !t.hasFixedHost() && !allowed.Match(to.Host) {
		return nil, fmt.Errorf("%s is not in allow_hosts", to.Host)
	}
	return &to, nil
}

// reaches is false if ip is of the version that network leaves out.
func reaches(network string, ip netip.Addr) bool {
	return (ipVersion(network) != "4" || !ip.Is6()) && (ipVersion(network) != "6" || !ip.Is4())
}

func narrowNetwork(network, preference string) (string, error) {
	both := strings.TrimRight(network, "46")
	narrowed, known := map[string]string{"": network, "ipv4_only": both + "4", "ipv6_only": both + "6"}[preference]
	switch {
	case !known:
		return network, fmt.Errorf("resolver_preference %s: ioloop tries all of a host's addresses, until one answers; "+
			"remove it, write ipv4_only or ipv6_only, or %s", preference, directive.AdviceForCaddyL4)
	case network != both && network != narrowed, network == "unix" && preference != "":
		return network, fmt.Errorf("resolver_preference %s contradicts the network %s; remove it", preference, network)
	}
	return narrowed, nil
}
