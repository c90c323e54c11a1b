package matchers

import (
	"bytes"
	"crypto/tls"
	"io"
	"net"

	"golang.org/x/crypto/cryptobyte"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/servername"
	"github.com/caddy-ioloop/ioloop/internal/tlswire"
	"github.com/caddy-ioloop/ioloop/layer4"
)

// From RFC 8446, RFC 6066 and RFC 7301.
const (
	versionAndRandom    = 2 + 32
	serverNameExtension = 0
	hostNameType        = 0
	alpnExtension       = 16
)

// A hello is what routes ask of a ClientHello. crypto/tls can read one only by
// starting a handshake, which costs many times as much, so that is left until
// another module asks for the rest.
type hello struct {
	serverName string
	protocols  []string

	conn      *layer4.Client // nil during a handshake, which is off the loop
	records   []byte         // only during a call of Match
	info      *tls.ClientHelloInfo
	triedInfo bool
	negated   int // how many `not`s enclose the condition that is being asked
}

// captures reports whether a condition that holds is a reason for a route to be taken.
func (h *hello) captures() bool { return h.conn != nil && h.negated == 0 }

type helloMemo struct {
	hello
	scanner tlswire.HelloScanner
	decided bool
	valid   bool
}

// peekHello reads a connection's hello once, however many matchers ask.
func peekHello(c *layer4.Client, peeked []byte) (*hello, layer4.Verdict) {
	if len(peeked) == 0 {
		return nil, layer4.NeedMore
	}
	memo := layer4.Memo[helloMemo](c)
	if !memo.decided {
		progress := memo.scanner.Scan(peeked)
		if progress == tlswire.Partial {
			return nil, layer4.NeedMore
		}
		memo.decided = true
		memo.valid = progress == tlswire.Whole && memo.parse(joinRecords(peeked[:memo.scanner.Size()]))
		if memo.valid {
			memo.conn = c
			c.SetServerName(memo.serverName)
		}
	}
	if !memo.valid {
		return nil, layer4.No
	}
	memo.records = peeked[:memo.scanner.Size()]
	return &memo.hello, layer4.Yes
}

// joinRecords returns what whole records carry. It copies only if there are several.
func joinRecords(records []byte) []byte {
	if tlswire.RecordSize(records) == len(records) {
		return records[tlswire.HeaderSize:]
	}
	message := make([]byte, 0, len(records))
	for len(records) > 0 {
		size := tlswire.RecordSize(records)
		message, records = append(message, records[tlswire.HeaderSize:size]...), records[size:]
	}
	return message
}

// parse reports whether the message is well formed. A second name or list of
// protocols is not: we could route by one, and the upstream go by the other.
func (h *hello) parse(message cryptobyte.String) bool {
	var body, skipped, extensions cryptobyte.String
	wellFormed := message.Skip(1) && message.ReadUint24LengthPrefixed(&body) &&
		body.Skip(versionAndRandom) &&
		body.ReadUint8LengthPrefixed(&skipped) && // the session's ID
		body.ReadUint16LengthPrefixed(&skipped) && // cipher suites
		body.ReadUint8LengthPrefixed(&skipped) && // compression methods
		(body.Empty() || body.ReadUint16LengthPrefixed(&extensions) && body.Empty())

	named := false
	for wellFormed && !extensions.Empty() {
		var kind uint16
		var data cryptobyte.String
		switch {
		case !extensions.ReadUint16(&kind) || !extensions.ReadUint16LengthPrefixed(&data):
			return false
		case kind == serverNameExtension:
			wellFormed, named = !named && h.parseServerName(data), true
		case kind == alpnExtension:
			wellFormed = h.protocols == nil && h.parseProtocols(data)
		}
	}
	return wellFormed
}

func (h *hello) parseServerName(data cryptobyte.String) bool {
	var list, name, host cryptobyte.String
	if !data.ReadUint16LengthPrefixed(&list) {
		return false
	}
	for !list.Empty() {
		var kind uint8
		if !list.ReadUint8(&kind) || !list.ReadUint16LengthPrefixed(&name) || kind == hostNameType && host != nil {
			return false
		}
		if kind == hostNameType {
			host = name
		}
	}
	if len(host) > servername.MaxLength {
		return false
	}
	h.serverName = servername.Clean(string(host))
	return true
}

func (h *hello) parseProtocols(data cryptobyte.String) bool {
	var list, protocol cryptobyte.String
	if !data.ReadUint16LengthPrefixed(&list) {
		return false
	}
	h.protocols = make([]string, 0, 2)
	for text := string(list); !list.Empty(); {
		if !list.ReadUint8LengthPrefixed(&protocol) {
			return false
		}
		end := len(text) - len(list)
		h.protocols = append(h.protocols, text[end-len(protocol):end])
	}
	return true
}

// whole returns the hello as crypto/tls reads it, or nil if that refuses it.
func (h *hello) whole() *tls.ClientHelloInfo {
	if h.info == nil && !h.triedInfo {
		h.triedInfo = true
		remote, local := eventloop.NetAddr(h.conn.RemoteAddr()), eventloop.NetAddr(h.conn.LocalAddr())
		h.info = readWithCryptoTLS(h.records, remote, local)
	}
	return h.info
}

func readWithCryptoTLS(records []byte, remote, local net.Addr) (info *tls.ClientHelloInfo) {
	config := &tls.Config{GetConfigForClient: func(read *tls.ClientHelloInfo) (*tls.Config, error) {
		info = read
		return nil, io.EOF
	}}
	_ = tls.Server(&recordedConn{records: bytes.NewReader(records), remote: remote, local: local}, config).Handshake()
	return info
}

// A recordedConn plays a hello back, and drops the answer.
type recordedConn struct {
	net.Conn
	records       *bytes.Reader
	remote, local net.Addr
}

func (c *recordedConn) Read(p []byte) (int, error) { return c.records.Read(p) }
func (*recordedConn) Write(p []byte) (int, error)  { return len(p), nil }
func (c *recordedConn) RemoteAddr() net.Addr       { return c.remote }
func (c *recordedConn) LocalAddr() net.Addr        { return c.local }
