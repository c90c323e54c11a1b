package firstbytes

import (
	"cmp"
	"crypto/aes"
	"encoding/binary"
	"slices"

	"github.com/quic-go/quic-go/quicvarint"

	"github.com/caddy-ioloop/ioloop/internal/quicwire"
	"github.com/caddy-ioloop/ioloop/internal/tlswire"
)

// QUIC makes the packets of one connection.
type QUIC struct {
	Version             quicwire.Version // default: 1
	Destination, Source string
	Token               string
	// KeysFrom is the ID from which the keys are derived. Default: Destination.
	KeysFrom string
	// Number is the next packet's, and NumberSize how many of its bytes are sent. Default: 2.
	Number     uint64
	NumberSize int
}

// HelloMessage is [Hello] without its record, as QUIC carries it.
func HelloMessage(serverName string, protocols ...string) string {
	return Hello(serverName, protocols...)[tlswire.HeaderSize:]
}

// Crypto returns a CRYPTO frame.
func Crypto(offset int, piece string) string {
	return string(quicvarint.Append(quicvarint.Append([]byte{6}, uint64(offset)), uint64(len(piece)))) + piece
}

// Hello returns the datagrams that carry a message, size bytes of it in each.
func (q *QUIC) Hello(message string, size int) (datagrams []string) {
	for at := 0; at < len(message); at += size {
		datagrams = append(datagrams, q.Initial(Crypto(at, message[at:min(at+size, len(message))]), quicwire.MinInitialDatagram))
	}
	return datagrams
}

// Initial returns an Initial packet, padded to at least size bytes.
func (q *QUIC) Initial(frames string, size int) string {
	keys, err := quicwire.ClientKeys(q.version(), []byte(cmp.Or(q.KeysFrom, q.Destination)))
	if err != nil {
		panic(err)
	}
	const lengthSize, sampleOffset = 4, 4
	numberSize := cmp.Or(q.NumberSize, 2)
	header := append(quicvarint.Append(q.header(quicwire.Initial), uint64(len(q.Token))), q.Token...)
	header[0] |= byte(numberSize - 1)
	overhead := numberSize + keys.Payload.Overhead()
	padding := max(0, size-len(header)-lengthSize-overhead-len(frames), sampleOffset-numberSize-len(frames))
	payload := append([]byte(frames), make([]byte, padding)...)
	header = quicvarint.AppendWithLen(header, uint64(overhead+len(payload)), lengthSize)
	numberAt := len(header)
	header = append(header, binary.BigEndian.AppendUint64(nil, q.Number)[8-numberSize:]...)

	packet := keys.Payload.Seal(slices.Clone(header), keys.Nonce(q.Number), payload, header)
	q.Number++
	mask := make([]byte, aes.BlockSize)
	keys.Header.Encrypt(mask, packet[numberAt+sampleOffset:])
	packet[0] ^= mask[0] & 0x0f
	for i := range numberSize {
		packet[numberAt+i] ^= mask[1+i]
	}
	return string(packet)
}

// Long returns a packet of another type than Initial, whose body stands for what is encrypted.
func (q *QUIC) Long(kind quicwire.PacketType, body string) string {
	header := q.header(kind)
	if kind != quicwire.Retry {
		header = quicvarint.Append(header, uint64(len(body)))
	}
	return string(header) + body
}

// Short returns a packet with a short header.
func Short(destination, body string) string { return "\x40" + destination + body }

func (q *QUIC) version() quicwire.Version { return cmp.Or(q.Version, quicwire.V1) }

func (q *QUIC) header(kind quicwire.PacketType) []byte {
	if q.Version == quicwire.V2 {
		kind = (kind + 1) % 4
	}
	header := binary.BigEndian.AppendUint32([]byte{0xc0 | byte(kind)<<4}, uint32(q.version()))
	for _, id := range []string{q.Destination, q.Source} {
		header = append(append(header, byte(len(id))), id...)
	}
	return header
}
