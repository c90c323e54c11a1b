package proxyprotocol

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"

	"github.com/pires/go-proxyproto"
)

const (
	maxV1Size   = 107
	v2FixedSize = 16 // its last two bytes are the length of the rest
)

var errNoHeader = errors.New("the input does not begin with one")

// A header is what a load balancer says of its client. The addresses are zero if
// it names none, as for its own health checks.
type header struct {
	size          int
	remote, local netip.AddrPort
	tlvs          []proxyproto.TLV
}

// scanHeader reads the header at the start of in. The size is 0 while more is needed.
// One that describes UDP names no client of a stream.
func scanHeader(in []byte) (header, error) { return parseHeader(in, false) }

func parseHeader(in []byte, onUDP bool) (header, error) {
	size, err := headerSize(in)
	if size == 0 || size > len(in) {
		return header{}, err
	}
	if namesNobody(in) {
		return header{size: size}, nil
	}
	parsed, err := proxyproto.Read(bufio.NewReaderSize(bytes.NewReader(in[:size]), size))
	if err != nil {
		return header{}, err
	}
	remoteIP, localIP, ok := parsed.IPs()
	if !ok || parsed.TransportProtocol.IsDatagram() && !onUDP {
		return header{size: size}, nil
	}
	tlvs, _ := parsed.TLVs() // malformed ones count as none, and the addresses still hold
	remotePort, localPort, _ := parsed.Ports()
	return header{size, unmapped(remoteIP, remotePort), unmapped(localIP, localPort), tlvs}, nil
}

// namesNobody recognizes version 2's LOCAL, whose family must be ignored, and its UNSPEC. The parser refuses some of both.
func namesNobody(whole []byte) bool {
	rest, isV2 := bytes.CutPrefix(whole, proxyproto.SIGV2)
	if !isV2 {
		return false
	}
	command, family := proxyproto.ProtocolVersionAndCommand(rest[0]), proxyproto.AddressFamilyAndProtocol(rest[1])
	return command == proxyproto.LOCAL || command == proxyproto.PROXY && family == proxyproto.UNSPEC
}

// headerSize finds the header's end, or returns 0, because the parser cannot ask for more input.
func headerSize(in []byte) (int, error) {
	switch {
	case mayBegin(in, proxyproto.SIGV1):
		size := bytes.IndexByte(in[:min(len(in), maxV1Size)], '\n') + 1
		if size == 0 && len(in) >= maxV1Size {
			return 0, fmt.Errorf("its line is over %d bytes", maxV1Size)
		}
		return size, nil
	case !mayBegin(in, proxyproto.SIGV2):
		return 0, errNoHeader
	case len(in) < v2FixedSize:
		return 0, nil
	}
	rest := binary.BigEndian.Uint16(in[v2FixedSize-2:])
	if rest > proxyproto.MaxV2HeaderSize {
		return 0, fmt.Errorf("its addresses and extensions are over %d bytes", proxyproto.MaxV2HeaderSize)
	}
	return v2FixedSize + int(rest), nil
}

func mayBegin(in, signature []byte) bool {
	return bytes.HasPrefix(signature, in[:min(len(in), len(signature))])
}

func unmapped(ip net.IP, port int) netip.AddrPort {
	address, _ := netip.AddrFromSlice(ip)
	return netip.AddrPortFrom(address.Unmap(), uint16(port))
}
