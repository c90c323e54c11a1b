// Package firstbytes makes what clients of various protocols send first, for tests of routing.
package firstbytes

import (
	"bytes"
	"crypto/tls"
	"encoding/binary"
	"io"
	"net"
	"slices"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/caddy-ioloop/ioloop/internal/tlswire"
)

// What clients send first.
const (
	SSH             = "SSH-2.0-OpenSSH_9.2p1 Debian-2\r\n"
	PostgresSSL     = "\x00\x00\x00\x08\x04\xd2\x16\x2f"
	PostgresStartup = "\x00\x00\x00\x12\x00\x03\x00\x00user\x00bob\x00\x00"
	ProxyV1         = "PROXY TCP4 192.0.2.1 192.0.2.2 1000 443\r\n"
	ProxyV2         = "\r\n\r\n\x00\r\nQUIT\n\x20\x00\x00\x00"
)

// Hello returns the ClientHello of crypto/tls, in one record.
func Hello(serverName string, protocols ...string) string {
	var conn recorder
	config := &tls.Config{
		ServerName: serverName, NextProtos: protocols, InsecureSkipVerify: true,
		CurvePreferences: []tls.CurveID{tls.X25519},
	}
	_ = tls.Client(&conn, config).Handshake() // it ends at the first read
	return conn.written.String()
}

type recorder struct {
	net.Conn
	written bytes.Buffer
}

func (r *recorder) Write(p []byte) (int, error) { return r.written.Write(p) }
func (*recorder) Read([]byte) (int, error)      { return 0, io.EOF }

// WithExtension puts another extension first in a hello of one record. Its result may need [InRecords].
func WithExtension(hello string, kind uint16, data string) string {
	const sessionID = tlswire.HeaderSize + 4 + 2 + 32
	in, order := []byte(hello), binary.BigEndian
	at := sessionID + 1 + int(in[sessionID])
	at += 2 + int(order.Uint16(in[at:])) // cipher suites
	at += 1 + int(in[at])                // compression methods

	extension := append(order.AppendUint16(order.AppendUint16(nil, kind), uint16(len(data))), data...)
	out := slices.Insert(in, at+2, extension...)
	order.PutUint16(out[at:], uint16(len(out)-at-2))
	order.PutUint32(out[tlswire.HeaderSize:], 1<<24|uint32(len(out)-tlswire.HeaderSize-4))
	order.PutUint16(out[3:], uint16(len(out)-tlswire.HeaderSize))
	return string(out)
}

// Padded makes a hello of one record so many bytes longer, at least four.
func Padded(hello string, n int) string {
	const padding = 21
	return WithExtension(hello, padding, string(make([]byte, n-4)))
}

// InRecords cuts a hello of one record into records that each carry at most size bytes.
func InRecords(hello string, size int) string {
	var out []byte
	for piece := range slices.Chunk([]byte(hello[tlswire.HeaderSize:]), size) {
		out = append(binary.BigEndian.AppendUint16(append(out, hello[:3]...), uint16(len(piece))), piece...)
	}
	return string(out)
}

// HTTP1 returns a request's head.
func HTTP1(host, path string) string {
	return "GET " + path + " HTTP/1.1\r\nHost: " + host + "\r\nAccept: */*\r\n\r\n"
}

// HTTP2 is HTTP1 with prior knowledge of HTTP/2. Its headers take two frames.
func HTTP2(host, path string) string {
	var block bytes.Buffer
	encoder := hpack.NewEncoder(&block)
	for _, field := range [][2]string{{":method", "GET"}, {":scheme", "http"}, {":authority", host}, {":path", path}, {"accept", "*/*"}} {
		_ = encoder.WriteField(hpack.HeaderField{Name: field[0], Value: field[1]}) // a Buffer takes everything
	}
	out := bytes.NewBufferString(http2.ClientPreface)
	framer := http2.NewFramer(out, nil)
	_ = framer.WriteSettings()
	_ = framer.WriteWindowUpdate(0, 1000)
	_ = framer.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: block.Next(4), EndStream: true})
	_ = framer.WriteContinuation(1, true, block.Bytes())
	return out.String()
}
