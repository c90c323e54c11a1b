package upstream

import (
	"fmt"
	"net"
	"net/netip"
	"strings"

	"github.com/pires/go-proxyproto"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/layer4"
)

// maxAuthority keeps a server name that is none out of the header.
const maxAuthority = 255

func parseProxyVersion(text string) (byte, error) {
	text, err := layer4.ExpandGlobals(text)
	if err != nil {
		return 0, err
	}
	version, known := map[string]byte{"": 0, "v1": 1, "v2": 2}[strings.ToLower(text)]
	if !known {
		return 0, fmt.Errorf("%q is not a version; write v1 or v2", text)
	}
	return version, nil
}

// clientHeader returns the PROXY header that announces a client.
func clientHeader(version byte, c *layer4.Client) []byte {
	var extras []proxyproto.TLV
	if version == 2 {
		if name := c.ServerName(); name != "" && len(name) <= maxAuthority {
			extras = append(extras, proxyproto.TLV{Type: proxyproto.PP2_TYPE_AUTHORITY, Value: []byte(name)})
		}
		if protocol := agreedProtocol(c); protocol != "" {
			extras = append(extras, proxyproto.TLV{Type: proxyproto.PP2_TYPE_ALPN, Value: []byte(protocol)})
		}
	}
	return formatHeader(version, c.RemoteAddr(), c.LocalAddr(), extras)
}

// checkHeader returns the PROXY header for a connection of our own. Version 2 has a command for that.
// In version 1, some servers refuse UNKNOWN, so the specification asks for the socket's addresses.
func checkHeader(version byte, s *eventloop.Stream) []byte {
	if version == 1 {
		return formatHeader(version, s.LocalAddr(), s.RemoteAddr(), nil)
	}
	return formatHeader(version, netip.AddrPort{}, netip.AddrPort{}, nil)
}

// formatHeader says "no address" for a client that has none.
func formatHeader(version byte, client, server netip.AddrPort, extras []proxyproto.TLV) []byte {
	header := proxyproto.HeaderProxyFromAddrs(version, nil, nil)
	if client.IsValid() {
		// A header has one family, and the client's address is the one that must stay as it is.
		switch from, to := client.Addr().Unmap(), server.Addr().Unmap(); {
		case from.Is4() && !to.Is4():
			server = netip.AddrPortFrom(netip.IPv4Unspecified(), server.Port())
		case from.Is6() && !to.Is6():
			server = netip.AddrPortFrom(netip.IPv6Unspecified(), server.Port())
		}
		header = proxyproto.HeaderProxyFromAddrs(version, net.TCPAddrFromAddrPort(client), net.TCPAddrFromAddrPort(server))
	}
	// Both fail only for addresses that are not valid, or extras of 64 KiB.
	_ = header.SetTLVs(extras)
	formatted, _ := header.Format()
	return formatted
}
