package server

import (
	"cmp"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/netaddr"
)

// abstractPrefix begins the name of a Unix socket that has no file.
const abstractPrefix = "@"

// An Address is one socket's worth of a server's addresses.
type Address struct {
	caddy.NetworkAddress
	endpoint  endpoint
	oneSocket bool // for UDP, where other addresses have one for each loop
}

// Networks says which kind of client the address has.
func (a Address) Networks() layer4.Networks {
	if a.endpoint.udp {
		return layer4.Datagrams
	}
	return layer4.Streams
}

// Overlaps reports whether some client could reach both addresses.
func (a Address) Overlaps(other Address) bool { return a.endpoint.overlaps(other.endpoint) }

// Covers reports whether every client of other could reach a.
func (a Address) Covers(other Address) bool { return a.endpoint.covers(other.endpoint) }

// Binds reports whether a socket with that local address is this address's own.
func (a Address) Binds(local netip.AddrPort) bool {
	ip, e := local.Addr().Unmap(), a.endpoint
	return e.port == uint(local.Port()) && (ip == e.ip.WithZone("") || ip.IsUnspecified() && !e.ip.IsValid())
}

// applyPermissions sets the mode of a Unix socket's file, as Caddy does when it opens one.
func (a Address) applyPermissions() error {
	if !a.endpoint.hasFile() {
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
	path   string     // of a Unix socket, or fd/N
	ip     netip.Addr // zero for all addresses
	port   uint
	v4, v6 bool
	udp    bool
}

func (e endpoint) overlaps(other endpoint) bool {
	if e.path != "" || other.path != "" {
		return e.path == other.path
	}
	sameFamily := e.v4 && other.v4 || e.v6 && other.v6
	return e.port == other.port && e.udp == other.udp && sameFamily && (e.ip == other.ip || !e.ip.IsValid() || !other.ip.IsValid())
}

// covers reports whether every client of other is also one of e's.
func (e endpoint) covers(other endpoint) bool {
	return e.path == other.path && e.port == other.port && e.udp == other.udp && (e.v4 || !other.v4) && (e.v6 || !other.v6) &&
		(e.ip == other.ip || !e.ip.IsValid())
}

// ParseAddresses returns an Address for each port that text names.
func ParseAddresses(text string) ([]Address, error) {
	text, err := layer4.ExpandGlobals(text)
	if err != nil {
		return nil, err
	}
	address, err := ParseListenAddress(text)
	if err != nil {
		return nil, err
	}
	bound, err := resolveEndpoint(address)
	if err != nil {
		return nil, fmt.Errorf("cannot listen on %q: %w", text, err)
	}
	var addresses []Address
	for _, one := range address.Expand() {
		bound.port = one.StartPort
		addresses = append(addresses, Address{one, bound, address.PortRangeSize() > 1})
	}
	return addresses, nil
}

func resolveEndpoint(address caddy.NetworkAddress) (endpoint, error) {
	if address.IsFdNetwork() {
		return endpoint{path: inheritedPrefix + address.Host, udp: address.Network == "fdgram"}, nil
	}
	if address.IsUnixNetwork() {
		path, _, _ := strings.Cut(address.Host, "|") // the permissions follow
		if strings.HasPrefix(path, abstractPrefix) {
			return endpoint{path: path}, nil
		}
		path, err := filepath.Abs(path)
		return endpoint{path: path}, err
	}
	udp, version := netaddr.IsUDP(address.Network), address.Network[len("tcp"):]
	resolved, err := net.ResolveTCPAddr("tcp"+version, address.JoinHostPort(0)) // as net.Listen chooses
	if err != nil {
		return endpoint{}, err
	}
	ip := resolved.AddrPort().Addr().Unmap()
	if !ip.IsValid() || ip.IsUnspecified() {
		return endpoint{v4: version != "6", v6: version != "4", udp: udp}, nil
	}
	return endpoint{ip: ip, v4: ip.Is4(), v6: ip.Is6(), udp: udp}, nil
}
