// Package netaddr reads network addresses and sets of IP ranges, as a config writes them.
package netaddr

import (
	"fmt"
	"net"
	"strconv"
	"strings"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddy-ioloop/ioloop/layer4/directive"
)

// maxSocketPath is what fits in sockaddr_un.
const maxSocketPath = 107

// Parse reads a TCP, UDP or Unix address in Caddy's notation. The first two must have a port.
func Parse(text string) (caddy.NetworkAddress, error) {
	text = strings.TrimSpace(text) // an environment file may leave a carriage return
	if err := checkNotation(text); err != nil {
		return caddy.NetworkAddress{}, err
	}
	address, err := caddy.ParseNetworkAddress(text)
	if err != nil {
		return address, fmt.Errorf("%q is not an address (%w); write for example 127.0.0.1:9000 or unix//run/app.sock", text, err)
	}
	switch address.Network {
	case "tcp", "tcp4", "tcp6", "udp", "udp4", "udp6":
		if address.StartPort == 0 {
			return address, fmt.Errorf("%q has no port; write for example %s", text, corrected(text, address.Host))
		}
	case "unix":
		switch path, _, _ := strings.Cut(address.Host, "|"); {
		case path == "":
			return address, fmt.Errorf("%q has no path; write for example unix//run/app.sock", text)
		case len(strings.TrimPrefix(path, "@")) > maxSocketPath:
			return address, fmt.Errorf("%q has a path of over %d bytes, which Linux cannot take; choose a shorter one", text, maxSocketPath)
		}
	case "unixgram":
		return address, fmt.Errorf("%q: ioloop does not have Unix datagram sockets; %s", text, directive.AdviceForCaddyL4)
	default:
		return address, fmt.Errorf("%q: the network %s is not supported; write tcp, tcp4, tcp6, udp, udp4, udp6 or unix", text, address.Network)
	}
	return address, nil
}

// corrected guesses what an address without a port was meant to be.
func corrected(text, host string) string {
	switch network, rest, _ := strings.Cut(text, "/"); {
	case IsUDP(network) && rest != "":
		return network + "/" + corrected(rest, host)
	case strings.HasPrefix(text, "/"):
		return "unix/" + text
	case host != "" && strings.Trim(host, "0123456789") == "":
		return ":" + host
	case strings.Contains(host, ":") && net.ParseIP(host) == nil:
		host = ""
	}
	return net.JoinHostPort(host, "9000")
}

// ParsePort reads a port that can be dialled. The text may be a client's.
func ParsePort(text string) (uint16, error) {
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil || port == 0 {
		return 0, fmt.Errorf("the port %.20q is not a number from 1 to 65535", text)
	}
	return uint16(port), nil
}

// IsUDP reports whether a network, in Caddy's notation, is UDP of either IP version.
func IsUDP(network string) bool { return network == "udp" || network == "udp4" || network == "udp6" }
