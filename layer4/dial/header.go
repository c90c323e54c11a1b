package dial

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/pires/go-proxyproto"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/layer4"
)

// A header makes a pool's PROXY headers.
type header struct {
	version byte // 0 for none
	off     bool // and the config says so
	noTLVs  bool
	tlvs    []tlvTemplate
}

func (h *header) parseVersion(text string) error {
	text, err := layer4.ExpandGlobals(text)
	if err != nil {
		return err
	}
	version, known := map[string]byte{"": 0, "off": 0, "v1": 1, "v2": 2}[strings.ToLower(text)]
	if !known {
		return fmt.Errorf("%q is not a version; write v1 or v2", text)
	}
	h.version, h.off = version, isOff(text)
	return nil
}

func (h *header) compile(ctx caddy.Context, c *Common) (err error) {
	if err := h.parseVersion(c.ProxyProtocol); err != nil {
		return fmt.Errorf("proxy_protocol: %w", err)
	}
	h.noTLVs = c.ProxyProtocolNoTLVs
	switch hasTLVs := len(c.ProxyProtocolTLVs) > 0; {
	case (hasTLVs || h.noTLVs) && h.version != 2:
		return errors.New("proxy_protocol_tlv needs a header of version 2; add proxy_protocol v2")
	case hasTLVs && h.noTLVs:
		return errors.New("proxy_protocol_tlv none leaves out the other proxy_protocol_tlv lines too; remove it or them")
	}
	h.tlvs, err = compileTLVs(ctx, c.ProxyProtocolTLVs)
	if err != nil {
		return fmt.Errorf("proxy_protocol_tlv: %w", err)
	}
	return nil
}

// announce returns the header for a client.
func (h *header) announce(c *layer4.Client) ([]byte, error) {
	var tlvs []proxyproto.TLV
	if h.version == 2 && !h.noTLVs {
		tlvs = clientTLVs(c, h.tlvs)
	}
	formatted, err := formatHeader(h.version, c.RemoteAddr(), c.LocalAddr(), c.IsDatagram(), tlvs)
	if err != nil {
		return nil, fmt.Errorf("its TLVs do not fit in a PROXY header: %w", err)
	}
	return formatted, nil
}

// announceOwn returns the header for a connection of our own. Version 2 has a command for that.
// In version 1, some servers refuse UNKNOWN, so the specification asks for the socket's addresses.
func (h *header) announceOwn(s *eventloop.Stream) []byte {
	var from, to netip.AddrPort
	if h.version == 1 {
		from, to = s.LocalAddr(), s.RemoteAddr()
	}
	formatted, _ := formatHeader(h.version, from, to, false, fixedTLVs(h.tlvs)) // whose size has been checked
	return formatted
}

// formatHeader says "no address" for a client that has none.
func formatHeader(version byte, client, server netip.AddrPort, udp bool, extras []proxyproto.TLV) ([]byte, error) {
	header := proxyproto.HeaderProxyFromAddrs(version, nil, nil)
	if client.IsValid() {
		// A header has one family, and the client's address is the one that must stay as it is.
		from, to := client.Addr().Unmap(), server.Addr().Unmap()
		switch {
		case from.Is4() && !to.Is4():
			server = netip.AddrPortFrom(netip.IPv4Unspecified(), server.Port())
		case from.Is6() && !to.Is6():
			server = netip.AddrPortFrom(netip.IPv6Unspecified(), server.Port())
		}
		if udp {
			header = proxyproto.HeaderProxyFromAddrs(version, net.UDPAddrFromAddrPort(client), net.UDPAddrFromAddrPort(server))
		} else {
			header = proxyproto.HeaderProxyFromAddrs(version, net.TCPAddrFromAddrPort(client), net.TCPAddrFromAddrPort(server))
		}
	}
	if err := header.SetTLVs(extras); err != nil {
		return nil, err
	}
	return header.Format()
}
