package reverseecho

import (
	"bytes"
	"encoding/binary"
	"slices"
	"unicode/utf8"
)

// reverseBytes swaps eight bytes at a time, which is several times faster than slices.Reverse.
func reverseBytes(p []byte) {
	const word = 8
	for len(p) >= 2*word {
		tail := p[len(p)-word:]
		first, last := binary.LittleEndian.Uint64(p), binary.LittleEndian.Uint64(tail)
		binary.BigEndian.PutUint64(p, last)
		binary.BigEndian.PutUint64(tail, first)
		p = p[word : len(p)-word]
	}
	slices.Reverse(p)
}

// reverseText reverses by code point, or by byte if text is not UTF-8.
func reverseText(text []byte) {
	if utf8.Valid(text) {
		// Each code point is turned here, and turned back with the whole.
		for rest := skipASCII(text); len(rest) > 0; {
			_, size := utf8.DecodeRune(rest)
			slices.Reverse(rest[:size])
			rest = skipASCII(rest[size:])
		}
	}
	reverseBytes(text)
}

func skipASCII(text []byte) []byte {
	const highBits = 0x8080808080808080
	for len(text) >= 8 && binary.LittleEndian.Uint64(text)&highBits == 0 {
		text = text[8:]
	}
	for len(text) > 0 && text[0] < utf8.RuneSelf {
		text = text[1:]
	}
	return text
}

// appendRepr appends what Python 3's repr gives for a bytes object.
func appendRepr(out, piece []byte) []byte {
	const hexDigits = "0123456789abcdef"
	quote := byte('\'')
	if bytes.IndexByte(piece, '\'') >= 0 && bytes.IndexByte(piece, '"') < 0 {
		quote = '"'
	}
	out = append(out, 'b', quote)
	for _, b := range piece {
		switch {
		case b == quote, b == '\\':
			out = append(out, '\\', b)
		case b == '\t':
			out = append(out, `\t`...)
		case b == '\n':
			out = append(out, `\n`...)
		case b == '\r':
			out = append(out, `\r`...)
		case b < ' ', b > '~':
			out = append(out, '\\', 'x', hexDigits[b>>4], hexDigits[b&0xf])
		default:
			out = append(out, b)
		}
	}
	return append(out, quote)
}
