package proxy

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/publicsuffix"

	"github.com/caddy-ioloop/ioloop/handlers/upstreamtls"
	"github.com/caddy-ioloop/ioloop/layer4"
)

// A target is somewhere to connect to.
type target struct {
	network, address string // for the Dialer
	host             string // empty for a Unix socket
	name             string // the one spelling by which logs, metrics and operators know it
}

func tcpTarget(network, host string, port uint64) target {
	if ip, err := netip.ParseAddr(host); err == nil {
		host = ip.Unmap().String()
	} else {
		host = strings.ToLower(host)
	}
	return target{address: net.JoinHostPort(host, strconv.FormatUint(port, 10)), host: host}.on(network)
}

func (t target) on(network string) target {
	t.network, t.name = network, t.address
	if network != "tcp" {
		t.name = network + "/" + t.address
	}
	return t
}

func parseTarget(text string) (target, error) {
	address, err := layer4.ParseAddress(text)
	if err != nil {
		return target{}, err
	}
	if address.IsUnixNetwork() {
		return target{address: address.Host}.on("unix"), nil
	}
	host := cmp.Or(address.Host, "127.0.0.1")
	if _, err := netip.ParseAddr(host); err != nil && !upstreamtls.IsHost(host) {
		return target{}, fmt.Errorf("%q is not a host name or an IP address; write for example db.internal:5432", host)
	}
	if address.PortRangeSize() > 1 {
		return target{}, fmt.Errorf("%q is a range of ports; write an upstream for each", text)
	}
	return tcpTarget(address.Network, host, uint64(address.StartPort)), nil
}

// An addressTemplate is an address with placeholders. Its network and the place of its
// colon are settled when the config loads, so that no value can reach beyond its own part.
type addressTemplate struct {
	network string
	host    layer4.Template
	port    layer4.Template // if this is empty, host expands to host:port
}

func compileAddress(parts layer4.Template) (*addressTemplate, error) {
	t := &addressTemplate{network: "tcp"}
	if network, rest, found := strings.Cut(parts[0].Text, "/"); found {
		address, err := layer4.ParseAddress(network + "/host:1")
		if err != nil || address.IsUnixNetwork() {
			return nil, fmt.Errorf("an address with a placeholder must be tcp, tcp4 or tcp6, not %s; write a fixed one, or %s", network, layer4.AdviceForCaddyL4)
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
	if last := t.host[len(t.host)-1]; len(t.port) == 0 && (last.Name == "" || last.Name == "l4.tls.server_name") {
		return nil, errors.New("has no port; end it in for example :443")
	}
	return t, t.checkFixedText()
}

// checkFixedText refuses a template that no values could make an address of.
func (t *addressTemplate) checkFixedText() error {
	sample := func(parts layer4.Template) (text string) {
		for _, part := range parts {
			text += cmp.Or(part.Text, "1")
		}
		return text
	}
	if !upstreamtls.IsHost(sample(t.host)) {
		return errors.New("the text around its placeholders cannot be part of a host name; write for example {l4.tls.server_name}.internal:443")
	}
	if len(t.port) > 0 {
		_, err := parsePort(sample(t.port))
		return err
	}
	return nil
}

func parsePort(text string) (uint64, error) {
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil || port == 0 {
		return 0, fmt.Errorf("the port %q is not a number from 1 to 65535", text)
	}
	return port, nil
}

func (t *addressTemplate) hasFixedHost() bool {
	_, fixed := t.host.Fixed()
	return fixed
}

// clientChoosesHost reports whether the host neither comes from a lookup nor ends in a domain of the operator's.
func (t *addressTemplate) clientChoosesHost() bool {
	fromClient := func(part layer4.Part) bool { return part.Name != "" && !strings.HasPrefix(part.Name, "l4.lookup.") }
	_, domain, _ := strings.Cut(t.host[len(t.host)-1].Text, ".")
	domain = strings.ToLower(strings.TrimSuffix(domain, "."))
	suffix, forSale := publicsuffix.PublicSuffix(domain)
	return slices.ContainsFunc(t.host, fromClient) && (!isDomain(domain) || forSale && suffix == domain)
}

// isDomain is false for the end of an IP address.
func isDomain(text string) bool {
	lastLabel := text[strings.LastIndexByte(text, '.')+1:]
	return upstreamtls.IsHost(text) && !strings.Contains(text, ":") && strings.Trim(lastLabel, "0123456789") != ""
}

func (t *addressTemplate) expand(c *layer4.Conn, allowed hostPatterns) (*target, error) {
	host, hostErr := t.host.Expand(c)
	portText, portErr := t.port.Expand(c)
	err := cmp.Or(hostErr, portErr)
	if err == nil && len(t.port) == 0 {
		host, portText, err = net.SplitHostPort(host)
	}
	if err != nil {
		return nil, err
	}
	port, err := parsePort(portText)
	if err != nil {
		return nil, err
	}
	if !upstreamtls.IsHost(host) {
		return nil, fmt.Errorf("%.300q is not a host name or an IP address", host)
	}
	to := tcpTarget(t.network, host, port)
	if len(allowed) > 0 && !t.hasFixedHost() && !allowed.match(to.host) {
		return nil, fmt.Errorf("%s is not in allow_hosts", to.host)
	}
	return &to, nil
}

// A hostPattern is an IP range, a name, a name whose first label is *, or * alone.
type hostPattern struct {
	ips  netip.Prefix
	name string
}

type hostPatterns []hostPattern

func parseHostPatterns(texts []string) (patterns hostPatterns, err error) {
	for _, text := range texts {
		if text, err = layer4.ExpandGlobals(text); err != nil {
			return nil, err
		}
		name := strings.ToLower(strings.TrimSuffix(text, "."))
		if ips, err := netip.ParsePrefix(text); err == nil {
			patterns = append(patterns, hostPattern{ips: ips})
		} else if ip, err := netip.ParseAddr(text); err == nil {
			patterns = append(patterns, hostPattern{ips: netip.PrefixFrom(ip.Unmap(), ip.Unmap().BitLen())})
		} else if name == "*" || isDomain(strings.TrimPrefix(name, "*.")) {
			patterns = append(patterns, hostPattern{name: name})
		} else {
			return nil, fmt.Errorf("%q is not a pattern; write for example db.example.com, *.example.com, 10.0.0.0/8 or *", text)
		}
	}
	return patterns, nil
}

// match takes a host in lower case.
func (patterns hostPatterns) match(host string) bool {
	ip, _ := netip.ParseAddr(host)
	host = strings.TrimSuffix(host, ".")
	_, parent, _ := strings.Cut(host, ".")
	return slices.ContainsFunc(patterns, func(p hostPattern) bool {
		if domain, wild := strings.CutPrefix(p.name, "*."); wild {
			return domain == parent
		}
		return p.name == "*" || p.name == host || p.ips.Contains(ip)
	})
}
