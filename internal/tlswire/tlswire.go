// Package tlswire finds where TLS records end, and reads what routes ask of a ClientHello. It does no I/O.
package tlswire

import "encoding/binary"

const (
	// HeaderSize is the size of a record's header.
	HeaderSize = 5
	// MaxHello is the most that a ClientHello may take, with its records' headers.
	MaxHello = 64 << 10
	// HandshakeRecord is the type of a connection's first record, and so its first byte.
	HandshakeRecord = 22

	maxRecord       = HeaderSize + 16384 + 2048
	firstRecordType = 20
	lastRecordType  = 23
	clientHelloType = 1
)

// RecordSize returns the size of the record at the start of in, or 0 if it has not all come.
// What cannot be a record counts as one as soon as that shows, so that crypto/tls can refuse it.
func RecordSize(in []byte) int {
	if len(in) < HeaderSize {
		return 0
	}
	size := HeaderSize + int(binary.BigEndian.Uint16(in[3:]))
	switch {
	case in[0] < firstRecordType || in[0] > lastRecordType || size > maxRecord:
		return HeaderSize
	case size > len(in):
		return 0
	}
	return size
}

// Progress is how much of a ClientHello has come.
type Progress int

// The outcomes of HelloScanner.Scan.
const (
	Partial Progress = iota
	Whole
	NotHello
)

// A HelloScanner finds the end of a ClientHello, in however many records. Its zero value is ready.
type HelloScanner struct {
	scanned int     // bytes of whole records
	payload int     // bytes of the message in them
	header  [4]byte // the message's type and length
}

// Scan is given all of a connection's input so far, each time there is more. It looks at each record once.
func (h *HelloScanner) Scan(in []byte) Progress {
	for !h.whole() {
		rest := in[h.scanned:]
		if !startsHandshakeRecord(rest) || h.payload == 0 && len(rest) > HeaderSize && rest[HeaderSize] != clientHelloType {
			return NotHello
		}
		size := RecordSize(rest)
		switch size {
		case 0:
			return Partial
		case HeaderSize: // empty or oversized
			return NotHello
		}
		if h.payload < len(h.header) {
			copy(h.header[h.payload:], rest[HeaderSize:size])
		}
		h.scanned += size
		h.payload += size - HeaderSize
	}
	return Whole
}

// Size returns how many bytes the hello's records take, once Scan has found them Whole.
func (h *HelloScanner) Size() int { return h.scanned }

func (h *HelloScanner) whole() bool {
	return h.payload >= len(h.header)+int(binary.BigEndian.Uint32(h.header[:])&0xffffff)
}

func startsHandshakeRecord(in []byte) bool {
	const majorVersion = 3
	return (len(in) < 1 || in[0] == HandshakeRecord) && (len(in) < 2 || in[1] == majorVersion)
}
