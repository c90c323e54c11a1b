package layer4

import (
	"cmp"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"strconv"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

const (
	// abstractPrefix begins the name of a Unix socket that has no file.
	abstractPrefix = "@"
	// maxSocketPath is what fits in sockaddr_un.
	maxSocketPath = 107
)

// A listenAddress is one socket's worth of a server's addresses.
type listenAddress struct {
	caddy.NetworkAddress
	endpoint endpoint
}

// applyPermissions sets the mode of a Unix socket's file, as Caddy does when it opens one.
func (a listenAddress) applyPermissions() error {
	if !a.IsUnixNetwork() || strings.HasPrefix(a.Host, abstractPrefix) {
		return nil
	}
	const caddysDefault = "0200"
	_, bits, _ := strings.Cut(a.Host, "|")
	mode, err := strconv.ParseUint(cmp.Or(bits, caddysDefault), 8, 32)
	if err != nil {
		return err
	}
	return os.Chmod(a.endpoint.path, fs.FileMode(mode))
}

// An endpoint is what an address binds, however it was spelled.
type endpoint struct {
	path   string     // of a Unix socket
	ip     netip.Addr // zero for all addresses
	port   uint
	v4, v6 bool
}

func (e endpoint) overlaps(other endpoint) bool {
	if e.path != "" || other.path != "" {
		return e.path == other.path
	}
	sameFamily := e.v4 && other.v4 || e.v6 && other.v6
	return e.port == other.port && sameFamily && (e.ip == other.ip || !e.ip.IsValid() || !other.ip.IsValid())
}

// covers reports whether every client of other is also one of e's.
func (e endpoint) covers(other endpoint) bool {
	return e.path == other.path && e.port == other.port && (e.v4 || !other.v4) && (e.v6 || !other.v6) &&
		(e.ip == other.ip || !e.ip.IsValid())
}

// ParseAddress reads a TCP or Unix address in Caddy's notation. A TCP address must have a port.
func ParseAddress(text string) (caddy.NetworkAddress, error) {
	address, err := caddy.ParseNetworkAddress(text)
	if err != nil {
		return address, fmt.Errorf("%q is not an address (%w); write for example 127.0.0.1:9000 or unix//run/app.sock", text, err)
	}
	switch address.Network {
	case "tcp", "tcp4", "tcp6":
		if address.StartPort == 0 {
			return address, fmt.Errorf("%q has no port; write for example %s", text, corrected(text, address.Host))
		}
	case "unix":
		switch path, _, _ := strings.Cut(address.Host, "|"); {
		case path == "":
			return address, fmt.Errorf("%q has no path; write for example unix//run/app.sock", text)
		case len(strings.TrimPrefix(path, abstractPrefix)) > maxSocketPath:
			return address, fmt.Errorf("%q has a path of over %d bytes, which Linux cannot take; choose a shorter one", text, maxSocketPath)
		}
	case "udp", "udp4", "udp6", "unixgram":
		return address, fmt.Errorf("%q: ioloop does not do UDP or other datagrams; %s", text, AdviceForCaddyL4)
	default:
		return address, fmt.Errorf("%q: the network %s is not supported; write tcp, tcp4, tcp6 or unix", text, address.Network)
	}
	return address, nil
}

// corrected guesses what an address without a port was meant to be.
func corrected(text, host string) string {
	switch {
	case strings.HasPrefix(text, "/"):
		return "unix/" + text
	case host != "" && strings.Trim(host, "0123456789") == "":
		return ":" + host
	case strings.Contains(host, ":") && net.ParseIP(host) == nil:
		host = ""
	}
	return net.JoinHostPort(host, "9000")
}

func parseListenAddress(text string) ([]listenAddress, error) {
	text, err := ExpandGlobals(text)
	if err != nil {
		return nil, err
	}
	address, err := ParseAddress(text)
	if err != nil {
		return nil, err
	}
	bound, err := resolveEndpoint(address)
	if err != nil {
		return nil, fmt.Errorf("cannot listen on %q: %w", text, err)
	}
	var addresses []listenAddress
	for _, one := range address.Expand() {
		bound.port = one.StartPort
		addresses = append(addresses, listenAddress{one, bound})
	}
	return addresses, nil
}

func resolveEndpoint(address caddy.NetworkAddress) (endpoint, error) {
	if address.IsUnixNetwork() {
		path, _, _ := strings.Cut(address.Host, "|") // the permissions follow
		if strings.HasPrefix(path, abstractPrefix) {
			return endpoint{path: path}, nil
		}
		path, err := filepath.Abs(path)
		return endpoint{path: path}, err
	}
	resolved, err := net.ResolveTCPAddr(address.Network, address.JoinHostPort(0)) // as net.Listen chooses
	if err != nil {
		return endpoint{}, err
	}
	ip := resolved.AddrPort().Addr().Unmap()
	if !ip.IsValid() || ip.IsUnspecified() {
		return endpoint{v4: address.Network != "tcp6", v6: address.Network != "tcp4"}, nil
	}
	return endpoint{ip: ip, v4: ip.Is4(), v6: ip.Is6()}, nil
}

// claims finds addresses that are used twice. Caddy sets SO_REUSEPORT, so the
// kernel would not refuse them: it would split the clients between the two.
type claims map[uint][]claim // by port

type claim struct {
	endpoint endpoint
	user     string
}

func (c claims) add(user string, address listenAddress) {
	c[address.endpoint.port] = append(c[address.endpoint.port], claim{address.endpoint, user})
}

func (c claims) check(address listenAddress) error {
	for _, other := range c[address.endpoint.port] {
		if other.endpoint.overlaps(address.endpoint) {
			return fmt.Errorf("the address %s is also used by %s", address.String(), other.user)
		}
	}
	return nil
}

// caddysClaims returns the addresses of Caddy's HTTP app and admin endpoint.
func caddysClaims(ctx caddy.Context) claims {
	taken := claims{}
	take := func(user, text string) {
		addresses, _ := parseListenAddress(text) // what we cannot listen on cannot be ours as well
		for _, address := range addresses {
			taken.add(user, address)
		}
	}
	take("Caddy's admin endpoint; choose another port", adminAddress(ctx))
	if app, err := ctx.AppIfConfigured("http"); err == nil { // Caddy reports that app's errors itself
		for _, server := range app.(*caddyhttp.App).Servers {
			for _, text := range server.Listen {
				take("Caddy's HTTP app; choose another port, or share this one with the ioloop listener wrapper", text)
			}
		}
	}
	return taken
}

// adminAddress uses reflection because Caddy gives modules no way to ask.
func adminAddress(ctx caddy.Context) string {
	admin := reflect.ValueOf(ctx).FieldByName("cfg").Elem().FieldByName("Admin").Elem()
	switch {
	case admin.IsValid() && admin.FieldByName("Disabled").Bool():
		return ""
	case admin.IsValid() && admin.FieldByName("Listen").String() != "":
		return admin.FieldByName("Listen").String()
	}
	return caddy.DefaultAdminListen
}
