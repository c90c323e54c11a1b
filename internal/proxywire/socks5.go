package proxywire

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/caddy-ioloop/ioloop/internal/exchange"
)

const (
	socksVersion = 5
	loginVersion = 1

	methodNone     = 0
	methodPassword = 2

	commandConnect = 1

	addressIPv4 = 1
	addressName = 3
	addressIPv6 = 4
)

var socksFailures = map[byte]string{
	1: "the proxy has failed", 2: "the proxy's rules forbid this", 3: "the network is unreachable", 4: "the host is unreachable",
	5: "the connection was refused", 6: "the time ran out", 7: "the proxy has no CONNECT", 8: "the proxy takes no such address",
}

// SOCKS5 asks a proxy to connect (RFC 1928 and RFC 1929). The user may be empty. No text is over 255 bytes long.
func SOCKS5(host string, port uint16, user, password string) exchange.Exchange {
	offer := []byte{socksVersion, 1, methodNone}
	if user != "" {
		offer = []byte{socksVersion, 2, methodNone, methodPassword}
	}
	var method byte
	readMethod := func(in []byte) (int, error) {
		switch {
		case in[0] != socksVersion:
			return 0, exchange.Unexpected(in)
		case len(in) < 2:
			return 0, nil
		case !slices.Contains(offer[2:], in[1]):
			return 0, errors.New("asks for a login that the URL does not give")
		}
		method = in[1]
		return 2, nil
	}
	login := appendText(appendText([]byte{loginVersion}, user), password)
	request := binary.BigEndian.AppendUint16(appendHost([]byte{socksVersion, commandConnect, 0}, host), port)
	return exchange.Exchange{
		{Awaits: "the SOCKS5 proxy's first answer", Send: string(offer), Reply: readMethod},
		{Awaits: "the answer to the login", Send: string(login), Reply: loginReply, Skip: func() bool { return method == methodNone }},
		{Awaits: "the answer to CONNECT", Send: string(request), Reply: socksReply},
	}
}

func appendText(to []byte, text string) []byte { return append(append(to, byte(len(text))), text...) }

func appendHost(to []byte, host string) []byte {
	ip, err := netip.ParseAddr(host)
	switch {
	case err != nil:
		return appendText(append(to, addressName), host)
	case ip.Is4():
		return append(append(to, addressIPv4), ip.AsSlice()...)
	}
	return append(append(to, addressIPv6), ip.AsSlice()...)
}

func loginReply(in []byte) (int, error) {
	switch {
	case len(in) < 2:
		return 0, nil
	case in[1] != 0:
		return 0, errors.New("refuses the user or the password")
	}
	return 2, nil
}

// socksReply reads a version, a code, a reserved byte, the kind of address, the address and a port.
func socksReply(in []byte) (int, error) {
	const head, port = 4, 2
	switch {
	case in[0] != socksVersion:
		return 0, exchange.Unexpected(in)
	case len(in) > 1 && in[1] != 0:
		return 0, fmt.Errorf("has the code %d: %s", in[1], cmp.Or(socksFailures[in[1]], "unknown"))
	case len(in) <= head:
		return 0, nil
	}
	size := head + port
	switch in[3] {
	case addressIPv4:
		size += net.IPv4len
	case addressIPv6:
		size += net.IPv6len
	case addressName:
		size += 1 + int(in[head])
	default:
		return 0, exchange.Unexpected(in)
	}
	if len(in) < size {
		return 0, nil
	}
	return size, nil
}
