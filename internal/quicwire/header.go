// Package quicwire reads what is public in QUIC: headers, and the ClientHello in a
// client's Initial packets (RFC 9000, RFC 9001 and RFC 9369). It does no I/O.
package quicwire

import (
	"github.com/quic-go/quic-go/quicvarint"
	"golang.org/x/crypto/cryptobyte"
)

const (
	// MaxID is the size of the longest connection ID.
	MaxID = 20
	// MinInitialDatagram is the size to which a client pads each datagram that has an Initial packet.
	MinInitialDatagram = 1200

	longHeaderBit = 0x80
)

// A Version is one of QUIC's versions.
type Version uint32

// The versions that this package reads.
const (
	V1 Version = 1
	V2 Version = 0x6b3343cf
)

func (v Version) String() string {
	if v == V2 {
		return "v2"
	}
	return "v1"
}

// A PacketType is the type of a packet with a long header.
type PacketType uint8

// The types have version 1's numbers. Version 2 adds one to each.
const (
	Initial PacketType = iota
	ZeroRTT
	Handshake
	Retry
)

// A Header is a long header. Its IDs point into the packet.
type Header struct {
	Version             Version
	Type                PacketType
	Destination, Source []byte

	numberAt int // where the protected part starts
	size     int // of the whole packet, which another may follow in its datagram
}

// IsShort reports whether a datagram starts with a short header. Its
// connection ID comes after the first byte, and its length is not given.
func IsShort(datagram []byte) bool { return len(datagram) > 0 && datagram[0]&longHeaderBit == 0 }

// ParseHeader reads the long header of a datagram's first packet. It ignores
// the fixed bit, which RFC 9287 lets a peer clear.
func ParseHeader(datagram []byte) (h Header, ok bool) {
	in := cryptobyte.String(datagram)
	var first uint8
	ok = in.ReadUint8(&first) && first&longHeaderBit != 0 &&
		in.ReadUint32((*uint32)(&h.Version)) && (h.Version == V1 || h.Version == V2) &&
		readID(&in, &h.Destination) && readID(&in, &h.Source)
	if !ok {
		return Header{}, false
	}
	h.Type = PacketType(first >> 4 & 3)
	if h.Version == V2 {
		h.Type = (h.Type + 3) % 4
	}
	if h.Type == Retry {
		h.size = len(datagram)
		return h, true
	}
	var token, protected []byte
	if h.Type == Initial && !readBytes(&in, &token) || !readBytes(&in, &protected) {
		return Header{}, false
	}
	h.size = len(datagram) - len(in)
	h.numberAt = h.size - len(protected)
	return h, true
}

func readID(in *cryptobyte.String, id *[]byte) bool {
	return in.ReadUint8LengthPrefixed((*cryptobyte.String)(id)) && len(*id) <= MaxID
}

func readNumber(in *cryptobyte.String, number *uint64) bool {
	value, size, err := quicvarint.Parse(*in)
	*number = value
	return err == nil && in.Skip(size)
}

// readBytes reads a length, and that many bytes.
func readBytes(in *cryptobyte.String, out *[]byte) bool {
	var size uint64
	return readNumber(in, &size) && size <= uint64(len(*in)) && in.ReadBytes(out, int(size))
}
