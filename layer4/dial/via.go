package dial

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"strings"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/exchange"
	"github.com/caddy-ioloop/ioloop/internal/names"
	"github.com/caddy-ioloop/ioloop/internal/proxywire"
	"github.com/caddy-ioloop/ioloop/internal/root"
	"github.com/caddy-ioloop/ioloop/internal/servername"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/netaddr"
)

// A Proxy is a SOCKS5 or HTTP proxy to dial through.
type Proxy struct {
	scheme, address string
	user, password  string
	resolve         func(owner eventloop.Owner, network, host string) *eventloop.Future[[]netip.Addr] // for the proxy's own name
}

var errNotProxyURL = errors.New("this is not a proxy's URL; write socks5://[<user>:<password>@]<host>:<port>, or the same with http://")

// LoadProxy reads socks5://[<user>:<password>@]<host>:<port>, or the same with http://. The whole URL, or a part of it,
// may be a global placeholder. No error shows the password.
func LoadProxy(ctx caddy.Context, text string) (*Proxy, error) {
	p, err := parseProxy(text)
	if err != nil {
		return nil, fmt.Errorf("via: %w", err)
	}
	p.resolve = names.Of(root.Of(ctx)).Resolver("")
	return p, nil
}

func parseProxy(text string) (*Proxy, error) {
	expand := layer4.ExpandGlobals // part by part, so that a password needs no escapes
	if strings.HasPrefix(text, "{") && !strings.Contains(text, "://") {
		whole, err := expand(text)
		if err != nil {
			return nil, err
		}
		text, expand = whole, func(part string) (string, error) { return part, nil }
	}
	scheme, rest, _ := strings.Cut(text, "://")
	p := &Proxy{scheme: strings.ToLower(scheme)}
	if p.scheme == "socks5h" { // curl's name for the proxy resolving names, as ours always does
		p.scheme = "socks5"
	}
	if p.scheme != "socks5" && p.scheme != "http" {
		return nil, errNotProxyURL
	}
	at := strings.LastIndexByte(rest, '@')
	if at >= 0 {
		if err := p.readLogin(rest[:at], expand); err != nil {
			return nil, err
		}
	}
	address, err := expand(strings.TrimSuffix(rest[at+1:], "/"))
	if err != nil {
		return nil, err
	}
	if _, _, err := splitAddress(address); err != nil {
		return nil, errNotProxyURL
	}
	p.address = address
	return p, nil
}

func (p *Proxy) readLogin(text string, expand func(string) (string, error)) error {
	read := func(part string) (string, bool) {
		part, escapeErr := url.PathUnescape(part)
		part, err := expand(part)
		return part, escapeErr == nil && err == nil
	}
	user, password, _ := strings.Cut(text, ":")
	user, userOK := read(user)
	password, passwordOK := read(password)
	switch {
	case !userOK || !passwordOK:
		return errors.New("the user or the password has a placeholder with no value, or a % that is not written as %25")
	case user == "" || p.scheme == "http" && strings.Contains(user, ":"):
		return errors.New("the user is empty, or has a colon")
	case p.scheme == "socks5" && max(len(user), len(password)) > 255:
		return errors.New("SOCKS5 takes a user and a password of up to 255 bytes each")
	}
	p.user, p.password = user, password
	return nil
}

// String returns the URL without its user and password.
func (p *Proxy) String() string { return p.scheme + "://" + p.address }

// splitAddress lets through no text that could be taken for more than a host and a port.
func splitAddress(address string) (host string, port uint16, err error) {
	host, portText, _ := net.SplitHostPort(address)
	port, err = netaddr.ParsePort(portText)
	if err != nil || !servername.IsHost(host) {
		return "", 0, fmt.Errorf("%.300q is not a host and a port", address)
	}
	return host, port, nil
}

// connect returns the exchange that has the proxy connect to address.
func (p *Proxy) connect(address string) (exchange.Exchange, error) {
	host, port, err := splitAddress(address)
	switch {
	case err != nil:
		return nil, err
	case p.scheme == "http":
		return proxywire.Connect(address, p.user, p.password), nil
	}
	return proxywire.SOCKS5(host, port, p.user, p.password), nil
}
