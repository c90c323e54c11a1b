package reverseecho

import (
	"bytes"
	"encoding/binary"
	"slices"
	"unicode/utf8"
)

// reversePieces reverses each piece of the given size, and a shorter one at the end. It swaps
// whole words, which is several times faster than slices.Reverse. The last two may overlap.
func reversePieces(all []byte, size int) {
	little, big := binary.LittleEndian, binary.BigEndian
	for len(all) > 0 {
		p := all[:min(size, len(all))]
		all = all[len(p):]
		for len(p) >= 8 {
			tail := p[len(p)-8:]
			first, last := little.Uint64(p), little.Uint64(tail)
			big.PutUint64(p, last)
			big.PutUint64(tail, first)
			p = p[8:max(8, len(p)-8)]
		}
		if len(p) >= 4 {
			tail := p[len(p)-4:]
			first, last := little.Uint32(p), little.Uint32(tail)
			big.PutUint32(p, last)
			big.PutUint32(tail, first)
		} else if len(p) >= 2 {
			p[0], p[len(p)-1] = p[len(p)-1], p[0]
		}
	}
}

// reverseText reverses by code point, or by byte if text is not UTF-8.
func reverseText(text []byte) {
	if utf8.Valid(text) {
		// Each code point's bytes are reversed twice, which leaves them in order.
		for rest := skipASCII(text); len(rest) > 0; {
			_, size := utf8.DecodeRune(rest)
			slices.Reverse(rest[:size])
			rest = skipASCII(rest[size:])
		}
	}
	reversePieces(text, len(text))
}

func skipASCII(text []byte) []byte {
	const highBits = 0x8080808080808080
	little := binary.LittleEndian
	for len(text) >= 8 && little.Uint64(text)&highBits == 0 {
		text = text[8:]
		for len(text) >= 32 && (little.Uint64(text)|little.Uint64(text[8:])|little.Uint64(text[16:])|little.Uint64(text[24:]))&highBits == 0 {
			text = text[32:]
		}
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

// appendWithRepr appends a piece's repr and then its reverse, which it makes in place.
func appendWithRepr(out, piece []byte) []byte {
	out = appendRepr(out, piece)
	reversePieces(piece, len(piece))
	return append(out, piece...)
}
