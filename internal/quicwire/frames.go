package quicwire

import (
	"bytes"

	"golang.org/x/crypto/cryptobyte"
)

// The frames that an Initial packet may hold, apart from CONNECTION_CLOSE: RFC 9000, section 12.4.
const (
	paddingFrame = 0
	pingFrame    = 1
	ackFrame     = 2
	ackECNFrame  = 3
	cryptoFrame  = 6
)

// A cryptoStream puts the pieces of a handshake together, in whatever order and however often they come.
type cryptoStream struct {
	data   []byte
	filled []bool // from ready on
	ready  int    // how much has come with no gap
}

// addFrames reports false if a packet's frames are malformed, or end the connection.
func (s *cryptoStream) addFrames(frames cryptobyte.String) bool {
	ok := !frames.Empty()
	for ok && !frames.Empty() {
		var kind, offset uint64
		var piece []byte
		if !readNumber(&frames, &kind) {
			return false
		}
		switch kind {
		case paddingFrame:
			frames = bytes.TrimLeft(frames, "\x00")
		case pingFrame:
		case ackFrame, ackECNFrame:
			ok = skipAck(&frames, kind == ackECNFrame)
		case cryptoFrame:
			ok = readNumber(&frames, &offset) && readBytes(&frames, &piece) && s.add(offset, piece)
		default:
			ok = false
		}
	}
	return ok
}

func skipAck(in *cryptobyte.String, hasECN bool) bool {
	var largest, delay, ranges, skipped uint64
	ok := readNumber(in, &largest) && readNumber(in, &delay) && readNumber(in, &ranges)
	numbers := 1 + 2*ranges
	if hasECN {
		numbers += 3
	}
	for ; ok && numbers > 0; numbers-- {
		ok = readNumber(in, &skipped)
	}
	return ok
}

// add refuses a piece that contradicts an earlier one: we could route by one, and the upstream go by the other.
func (s *cryptoStream) add(offset uint64, piece []byte) bool {
	if offset+uint64(len(piece)) > MaxHello {
		return false
	}
	if int(offset) == s.ready && s.ready == len(s.data) { // the usual order, which needs no look at each byte
		s.data, s.filled = append(s.data, piece...), append(s.filled, make([]bool, len(piece))...)
		s.ready = len(s.data)
		return true
	}
	if more := int(offset) + len(piece) - len(s.data); more > 0 {
		s.data, s.filled = append(s.data, make([]byte, more)...), append(s.filled, make([]bool, more)...)
	}
	data, filled := s.data[offset:][:len(piece)], s.filled[offset:][:len(piece)]
	for i, b := range piece {
		if (filled[i] || int(offset)+i < s.ready) && data[i] != b {
			return false
		}
		data[i], filled[i] = b, true
	}
	for s.ready < len(s.filled) && s.filled[s.ready] {
		s.ready++
	}
	return true
}
