package firstbytes

import (
	"encoding/binary"
	"strings"

	"github.com/miekg/dns"
)

// What more clients send first.
const (
	PostgresCancel = "\x00\x00\x00\x10\x04\xd2\x16\x2epid.key."
	SOCKS4         = "\x04\x01\x01\xbb\xc0\x00\x02\x07ann\x00" // CONNECT 192.0.2.7:443
	SOCKS5         = "\x05\x02\x00\x02"
	XMPP           = "<?xml version='1.0'?>\n<stream:stream to='a.test' xmlns='jabber:client' xmlns:stream='http://etherx.jabber.org/streams' version='1.0'>"

	OpenVPNPlain = "\x38session.\x00\x00\x00\x00\x00"
	OpenVPNAuth  = "\x38session.an HMAC of just thirty-two bytes\x00\x00\x00\x01time\x00\x00\x00\x00\x00"
	OpenVPNCrypt = "\x38session.\x00\x00\x00\x01timean HMAC of just thirty-two bytescrypt"
)

// OpenVPNCrypt2 is the first packet under tls-crypt-v2.
var OpenVPNCrypt2 = "\x50session.\x0f" + OpenVPNCrypt[10:] + strings.Repeat("k", 297) + "\x01\x2b"

// WireGuard returns a message of that type and size.
func WireGuard(kind byte, size int) string {
	return string(append([]byte{kind}, make([]byte, size-1)...))
}

// WithLength puts a datagram of DNS or OpenVPN on a stream.
func WithLength(message string) string {
	return string(binary.BigEndian.AppendUint16(nil, uint16(len(message)))) + message
}

// DNS returns a query, as in DNS("example.com", "MX").
func DNS(name, kind string) string {
	query, err := new(dns.Msg).SetQuestion(dns.Fqdn(name), dns.StringToType[kind]).Pack()
	if err != nil {
		panic(err)
	}
	return string(query)
}

// Postgres returns a startup message, given names and values in turn.
func Postgres(fields ...string) string {
	body := "\x00\x03\x00\x00" + strings.Join(fields, "\x00") + "\x00\x00"
	return string(binary.BigEndian.AppendUint32(nil, uint32(4+len(body)))) + body
}

// RDP returns a connection request with a line of text, unless that is empty.
func RDP(line string) string {
	if line != "" {
		line += "\r\n"
	}
	body := "\xe0\x00\x00\x00\x00\x00" + line + "\x01\x00\x08\x00\x03\x00\x00\x00"
	return string(binary.BigEndian.AppendUint16([]byte{3, 0}, uint16(5+len(body)))) + string([]byte{byte(len(body))}) + body
}

// Winbox returns a login.
func Winbox(user string) string {
	body := user + "\x00" + strings.Repeat("k", 32) + "\x01"
	return string([]byte{byte(len(body)), 6}) + body
}

// Minecraft returns the handshake of version 1.21 for a login.
func Minecraft(host string) string {
	body := string(binary.AppendUvarint([]byte("\x00\xff\x05"), uint64(len(host)))) + host + "\x63\xdd\x02"
	return string(binary.AppendUvarint(nil, uint64(len(body)))) + body
}
