package layer4

import "bytes"

// Lines cuts one stream's input into lines. The result does not depend on how
// the input arrived, and each byte is searched once.
type Lines struct {
	// Max is the length of the longest line, without its ending.
	Max int

	searched int  // how much of the unconsumed input has no newline
	skipping bool // the rest of a line that was too long
}

// A Line is valid for as long as the input that it was cut from.
type Line struct {
	// Text is without Ending, which is "\n", "\r\n", or empty for an unended last line.
	Text, Ending []byte
	// TooLong says that the line is over Max. It then has no Text, and its rest is skipped.
	TooLong bool
}

// Cut returns the first line of in, if there is one yet, and how much of in to
// consume, which may be some even if there is none. Give it what has not been
// consumed: from OnData, and from OnEOF with atEOF set.
func (l *Lines) Cut(in []byte, atEOF bool) (line Line, consumed int, ok bool) {
	if l.skipping {
		newline := bytes.IndexByte(in, '\n')
		if newline < 0 {
			return Line{}, len(in), false
		}
		l.skipping = false
		line, consumed, ok = l.Cut(in[newline+1:], atEOF)
		return line, newline + 1 + consumed, ok
	}

	text := in
	newline := bytes.IndexByte(in[l.searched:], '\n')
	switch {
	case newline >= 0:
		consumed = l.searched + newline + 1
		text = bytes.TrimSuffix(in[:consumed-1], []byte{'\r'})
	case len(in)-1 > l.Max, atEOF && len(in) > 0: // the last byte could still be a \r
		consumed, l.skipping = len(in), !atEOF
	default:
		l.searched = len(in)
		return Line{}, 0, false
	}
	l.searched = 0
	if len(text) > l.Max {
		return Line{TooLong: true}, consumed, true
	}
	return Line{Text: text, Ending: in[len(text):consumed]}, consumed, true
}
