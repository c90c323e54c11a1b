package explain

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"

	host "github.com/caddy-ioloop/ioloop/internal/server"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/netaddr"
)

// An object is JSON that is passed on with few changes.
type object = map[string]any

// A server is one of the config's, or a wrapper written as if it were.
type server struct {
	config  object
	listen  []string
	wrapper bool
}

// readConfig returns the ioloop app without its servers, and all the servers and wrappers.
func readConfig(config []byte) (app object, servers []server, err error) {
	var whole struct {
		Apps struct {
			Ioloop object
			HTTP   struct{ Servers map[string]site }
		}
	}
	decoder := json.NewDecoder(bytes.NewReader(config))
	decoder.UseNumber()
	if err := decoder.Decode(&whole); err != nil {
		return nil, nil, fmt.Errorf("the config is not valid: %w", err)
	}
	app = object{}
	maps.Copy(app, whole.Apps.Ioloop)
	own, _ := app["servers"].(object)
	delete(app, "servers")
	for _, key := range slices.Sorted(maps.Keys(own)) {
		config, _ := own[key].(object)
		listen, _ := config["listen"].([]any)
		s := server{config: config}
		for _, address := range listen {
			s.listen = append(s.listen, fmt.Sprint(address))
		}
		servers = append(servers, s)
	}
	sites := whole.Apps.HTTP.Servers
	for _, key := range slices.Sorted(maps.Keys(sites)) {
		servers = append(servers, sites[key].wrappers()...)
	}
	return app, servers, nil
}

// A site is one of Caddy's HTTP servers.
type site struct {
	Listen           []string
	ListenerWrappers []object `json:"listener_wrappers"`
	PacketWrappers   []object `json:"packet_conn_wrappers"`
}

func (s site) wrappers() (servers []server) {
	add := func(wrappers []object, listen []string) {
		for _, config := range wrappers {
			if config["wrapper"] == "ioloop" && len(listen) > 0 {
				delete(config, "wrapper")
				config["listen"] = listen
				servers = append(servers, server{config: config, listen: listen, wrapper: true})
			}
		}
	}
	var streams, datagrams []string
	for _, text := range s.Listen {
		network, address, found := strings.Cut(text, "/")
		if !found {
			network, address = "tcp", text
		}
		if version, isTCP := strings.CutPrefix(network, "tcp"); isTCP {
			datagrams = append(datagrams, "udp"+version+"/"+address)
		}
		if network == "fdgram" || netaddr.IsUDP(network) {
			datagrams = append(datagrams, text)
		} else {
			streams = append(streams, text)
		}
	}
	add(s.ListenerWrappers, streams)
	add(s.PacketWrappers, datagrams)
	return servers
}

// imaginedHost is the server's address if neither the config nor the command gives one.
var imaginedHost = netip.AddrFrom4([4]byte{198, 51, 100, 1})

// A place is where the client arrives.
type place struct {
	server
	local     netip.AddrPort // zero for a Unix socket
	datagrams bool
}

// How well an address of a server suits the one that was asked for.
const (
	unsuited = iota
	samePort // no particular host was asked for
	anyHost  // it listens on all
	sameHost
)

// choose finds the server that a client of the address would reach.
func choose(servers []server, text string) (place, error) {
	wanted, err := host.ParseListenAddress(text)
	if err != nil {
		return place{}, err
	}
	if wanted.PortRangeSize() > 1 {
		return place{}, fmt.Errorf("%q is a range of ports; choose one", text)
	}
	var found []place
	var all, alike []string
	best := samePort
	for _, s := range servers {
		all = append(all, s.listen...)
		suited, address := s.suit(wanted)
		if suited > best {
			best, found, alike = suited, nil, nil
		}
		if suited == best {
			found = append(found, place{s, localAddr(wanted, address), isDatagrams(wanted)})
			alike = append(alike, s.listen...)
		}
	}
	switch {
	case len(all) == 0:
		return place{}, fmt.Errorf("the config has no server or wrapper of ioloop, on %s or elsewhere", text)
	case len(found) == 0:
		return place{}, fmt.Errorf("ioloop does not serve %s in this config; it has %s", text, strings.Join(all, " "))
	case len(found) > 1:
		return place{}, fmt.Errorf("several servers have the port of %s; give the IP address too, from among %s", text, strings.Join(alike, " "))
	}
	return found[0], nil
}

func isDatagrams(a caddy.NetworkAddress) bool {
	return netaddr.IsUDP(a.Network) || a.Network == "fdgram"
}

// suit returns the server's address that suits best.
func (s server) suit(wanted caddy.NetworkAddress) (best int, address caddy.NetworkAddress) {
	for _, text := range s.listen {
		text, _ = layer4.ExpandGlobals(text)
		own, err := host.ParseListenAddress(text)
		if err != nil {
			continue // no client comes by it
		}
		if suited := suit(own, wanted); suited > best {
			best, address = suited, own
		}
	}
	return best, address
}

func suit(own, wanted caddy.NetworkAddress) int {
	ownIP, _ := netip.ParseAddr(own.Host)
	wantedIP, notIP := netip.ParseAddr(wanted.Host)
	path, _, _ := strings.Cut(own.Host, "|") // a Unix socket's permissions follow
	ownVersion, wantedVersion := ipVersion(own), ipVersion(wanted)
	switch {
	case ownVersion != 0 && wantedVersion != 0 && ownVersion != wantedVersion:
		return unsuited
	case isDatagrams(own) != isDatagrams(wanted), wanted.StartPort < own.StartPort, wanted.StartPort > own.EndPort:
		return unsuited
	case path == wanted.Host, ownIP.IsValid() && ownIP == wantedIP:
		return sameHost
	case own.StartPort == 0: // a path or a descriptor
		return unsuited
	case own.Host == "", ownIP.IsUnspecified():
		return anyHost
	case notIP != nil, own.Host == "localhost" && wantedIP.IsLoopback():
		return samePort
	}
	return unsuited
}

// ipVersion returns 4 or 6, or 0 for an address that may have either, as 0.0.0.0 and :: do in Go.
func ipVersion(a caddy.NetworkAddress) int {
	switch ip := ipOf(a.Host); {
	case strings.HasSuffix(a.Network, "4"):
		return 4
	case strings.HasSuffix(a.Network, "6"):
		return 6
	case !ip.IsValid(), a.Host == "localhost":
		return 0
	case ip.Unmap().Is4():
		return 4
	}
	return 6
}

func localAddr(wanted, own caddy.NetworkAddress) netip.AddrPort {
	if wanted.IsUnixNetwork() {
		return netip.AddrPort{}
	}
	return netip.AddrPortFrom(cmp.Or(ipOf(wanted.Host), ipOf(own.Host), imaginedHost), uint16(wanted.StartPort))
}

// ipOf returns zero for a name, which is not looked up, and for a wildcard.
func ipOf(host string) netip.Addr {
	if host == "localhost" {
		host = "127.0.0.1"
	}
	if ip, err := netip.ParseAddr(host); err == nil && !ip.IsUnspecified() {
		return ip
	}
	return netip.Addr{}
}
