package matchers

import (
	"bytes"
	"crypto/tls"
	"io"
	"net"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/tlswire"
	"github.com/caddy-ioloop/ioloop/layer4"
)

// A hello is a ClientHello that conditions are asked about. Reading all of it
// with crypto/tls is left until another module asks for the rest.
type hello struct {
	tlswire.Hello

	conn      *layer4.Client // nil during a handshake, which is off the loop
	records   []byte         // of a stream, only during a call of Match
	message   []byte         // of QUIC, unless the connection has moved here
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
		if progress == tlswire.Whole {
			memo.Hello, memo.valid = tlswire.ParseHello(tlswire.JoinRecords(peeked[:memo.scanner.Size()]))
		}
		if memo.valid {
			memo.conn = c
			c.SetServerName(memo.ServerName)
		}
	}
	if !memo.valid {
		return nil, layer4.No
	}
	memo.records = peeked[:memo.scanner.Size()]
	return &memo.hello, layer4.Yes
}

// whole returns the hello as crypto/tls reads it, or nil if that refuses it.
func (h *hello) whole() *tls.ClientHelloInfo {
	if h.info != nil || h.triedInfo {
		return h.info
	}
	h.triedInfo = true
	remote, local := eventloop.NetAddr(h.conn.RemoteAddr()), eventloop.NetAddr(h.conn.LocalAddr())
	if h.message != nil {
		h.records = tlswire.InRecord(h.message)
	}
	if h.records != nil {
		h.info = readWithCryptoTLS(h.records, remote, local)
	} else { // of a QUIC connection that has moved, only this much is kept
		h.info = &tls.ClientHelloInfo{
			ServerName: h.ServerName, SupportedProtos: h.Protocols, SupportedVersions: []uint16{tls.VersionTLS13},
			Conn: &recordedConn{remote: remote, local: local},
		}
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
