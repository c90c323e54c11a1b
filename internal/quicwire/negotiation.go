package quicwire

import (
	"encoding/binary"

	"golang.org/x/crypto/cryptobyte"
)

// VersionNegotiation returns the answer to a datagram that opens a connection with a version that this package
// does not read (RFC 9000, 5.2.2 and 17.2.1), and nil for any other. The answer is under half the datagram's size.
func VersionNegotiation(datagram []byte) []byte {
	const negotiation, fixedBit = 0, 0x40
	var (
		first               uint8
		version             Version
		destination, source cryptobyte.String // of up to 255 bytes, as another version may have (RFC 8999)
	)
	in := cryptobyte.String(datagram)
	opens := len(datagram) >= MinInitialDatagram && in.ReadUint8(&first) && first&longHeaderBit != 0 &&
		in.ReadUint32((*uint32)(&version)) && in.ReadUint8LengthPrefixed(&destination) && in.ReadUint8LengthPrefixed(&source)
	if !opens || version == negotiation || version == V1 || version == V2 {
		return nil
	}
	answer := binary.BigEndian.AppendUint32([]byte{longHeaderBit | fixedBit}, negotiation)
	for _, id := range [...][]byte{source, destination} {
		answer = append(append(answer, byte(len(id))), id...)
	}
	answer = binary.BigEndian.AppendUint32(answer, uint32(V1))
	return binary.BigEndian.AppendUint32(answer, uint32(V2))
}
