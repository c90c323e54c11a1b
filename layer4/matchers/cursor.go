package matchers

import (
	"bytes"

	"github.com/caddy-ioloop/ioloop/layer4"
)

// A cursor reads the fields of a message that may not have all come. Its verdict is Yes until a
// field is cut short (NeedMore) or cannot be right (No). From then on it stays, and reads return zero.
type cursor struct {
	rest    []byte
	verdict layer4.Verdict
}

func newCursor(peeked []byte) *cursor { return &cursor{peeked, layer4.Yes} }

func (in *cursor) ok() bool { return in.verdict == layer4.Yes }

// require is for a condition on the fields that have been read.
func (in *cursor) require(holds bool) {
	if in.ok() && !holds {
		in.verdict = layer4.No
	}
}

// coming returns as much of the next n bytes as has come.
func (in *cursor) coming(n int) []byte { return in.rest[:min(max(n, 0), len(in.rest))] }

func (in *cursor) bytes(n int) []byte {
	in.require(n >= 0)
	if in.ok() && n > len(in.rest) {
		in.verdict = layer4.NeedMore
	}
	if !in.ok() {
		return nil
	}
	field := in.rest[:n]
	in.rest = in.rest[n:]
	return field
}

func (in *cursor) literal(text string) {
	in.require(startsWith(in.rest, text) != layer4.No)
	in.bytes(len(text))
}

// optional reads text if it is next, and reports whether it was.
func (in *cursor) optional(text string) bool {
	if startsWith(in.rest, text) == layer4.No {
		return false
	}
	return in.bytes(len(text)) != nil
}

// number reads a big-endian number of up to four bytes, which must be from low to high.
func (in *cursor) number(size, low, high int) int {
	value, come := int64(0), in.coming(size)
	for _, b := range come {
		value = value<<8 | int64(b)
	}
	missingBits := 8 * (size - len(come))
	in.require(value<<missingBits <= int64(high) && (value+1)<<missingBits > int64(low))
	if in.bytes(size) == nil {
		return 0
	}
	return int(value)
}

// text reads n bytes, each of which must be allowed.
func (in *cursor) text(n int, allowed func(byte) bool) []byte {
	for _, b := range in.coming(n) {
		in.require(allowed(b))
	}
	return in.bytes(n)
}

// until reads at most limit allowed bytes, and then the byte that ends them.
func (in *cursor) until(end byte, limit int, allowed func(byte) bool) []byte {
	n := bytes.IndexByte(in.coming(limit+1), end)
	if n < 0 {
		n = limit
	}
	field := in.text(n, allowed)
	in.number(1, int(end), int(end))
	return field
}

func isGraphic(b byte) bool { return ' ' < b && b < 0x7f }

// isText allows any encoding that extends ASCII.
func isText(b byte) bool { return b >= ' ' }
