package quicwire

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"slices"
)

const (
	keySize       = 16
	nonceSize     = 12
	maxNumberSize = 4
)

// derivations holds what differs between versions: RFC 9001, section 5.2, and RFC 9369, section 3.3.
var derivations = map[Version]struct {
	salt            []byte
	key, iv, header string
}{
	V1: {
		[]byte("\x38\x76\x2c\xf7\xf5\x59\x34\xb3\x4d\x17\x9a\xe6\xa4\xc8\x0c\xad\xcc\xbb\x7f\x0a"),
		label("quic key", keySize), label("quic iv", nonceSize), label("quic hp", keySize),
	},
	V2: {
		[]byte("\x0d\xed\xe3\xde\xf7\x00\xa6\xdb\x81\x93\x81\xbe\x6e\x26\x9d\xcb\xf9\xbd\x2e\xd9"),
		label("quicv2 key", keySize), label("quicv2 iv", nonceSize), label("quicv2 hp", keySize),
	},
}

var clientLabel = label("client in", sha256.Size)

// label is TLS 1.3's HkdfLabel, with no context.
func label(name string, size byte) string {
	name = "tls13 " + name
	return string([]byte{0, size, byte(len(name))}) + name + "\x00"
}

// Keys protect a client's Initial packets. Anybody can derive them.
type Keys struct {
	Payload cipher.AEAD
	Header  cipher.Block

	iv []byte
}

// ClientKeys derives the keys for the first destination ID that a client uses, or the one that a Retry gave it.
// It fails only where Go is restricted to FIPS 140.
func ClientKeys(version Version, destination []byte) (*Keys, error) {
	d := derivations[version]
	secret, err := hkdf.Extract(sha256.New, destination, d.salt)
	expand := func(label string, size int) []byte {
		out, problem := hkdf.Expand(sha256.New, secret, label, size)
		err = errors.Join(err, problem)
		return out
	}
	secret = expand(clientLabel, sha256.Size)
	payloadKey, headerKey := expand(d.key, keySize), expand(d.header, keySize)
	keys := &Keys{iv: expand(d.iv, nonceSize)}
	if err != nil {
		return nil, err
	}
	keys.Header, err = aes.NewCipher(headerKey)
	if err != nil {
		return nil, err
	}
	block, err := aes.NewCipher(payloadKey)
	if err != nil {
		return nil, err
	}
	keys.Payload, err = cipher.NewGCM(block)
	return keys, err
}

// Nonce returns the nonce of the packet with that number.
func (k *Keys) Nonce(number uint64) []byte {
	nonce := slices.Clone(k.iv)
	tail := nonce[nonceSize-8:]
	binary.BigEndian.PutUint64(tail, binary.BigEndian.Uint64(tail)^number)
	return nonce
}

// open decrypts a copy of a datagram's first packet. The expected number is one more than the largest so far.
func (k *Keys) open(h Header, datagram []byte, expected uint64) (frames []byte, number uint64, ok bool) {
	sampleAt := h.numberAt + maxNumberSize
	if sampleAt+aes.BlockSize > h.size {
		return nil, 0, false
	}
	packet := slices.Clone(datagram[:h.size])
	mask := make([]byte, aes.BlockSize)
	k.Header.Encrypt(mask, packet[sampleAt:])
	packet[0] ^= mask[0] & 0x0f
	numberSize := int(packet[0]&3) + 1
	for i := range numberSize {
		packet[h.numberAt+i] ^= mask[1+i]
		number = number<<8 | uint64(packet[h.numberAt+i])
	}
	number = widen(number, numberSize, expected)

	header, sealed := packet[:h.numberAt+numberSize], packet[h.numberAt+numberSize:]
	frames, err := k.Payload.Open(sealed[:0], k.Nonce(number), sealed, header)
	return frames, number, err == nil
}

// widen returns the packet number nearest to the expected one that ends in the bytes given: RFC 9000, section 17.1.
func widen(low uint64, size int, expected uint64) uint64 {
	window := uint64(1) << (8 * size)
	number := expected&^(window-1) | low
	switch {
	case number+window/2 <= expected:
		return number + window
	case number > expected+window/2 && number >= window:
		return number - window
	}
	return number
}

// CanOpen reports whether a datagram starts with an Initial packet whose keys come from its own
// destination ID. A connection's first packets do; those sent after the server's Initial do not.
func CanOpen(datagram []byte) bool {
	h, ok := ParseHeader(datagram)
	if !ok || h.Type != Initial || len(datagram) < MinInitialDatagram {
		return false
	}
	keys, err := ClientKeys(h.Version, h.Destination)
	if err != nil {
		return false
	}
	_, _, ok = keys.open(h, datagram, 0)
	return ok
}
