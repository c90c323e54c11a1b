package layer4

import (
	"slices"
	"strings"
	"testing"
)

func FuzzLinesAreTheSameHoweverInputIsCut(f *testing.F) {
	for _, seed := range []string{"a\nbb\r\n\nlast", "1234\r\n12345\n123456789\r\nok\n", "1234\r", "12345", "123\r\r\n", "\r\n"} {
		for size := range uint8(12) {
			f.Add(seed, size)
		}
	}
	f.Fuzz(func(t *testing.T, input string, pieceSize uint8) {
		const limit, tooLong = 4, "too long"
		var want, got []string
		for line := range strings.Lines(input) {
			text, ended := strings.CutSuffix(line, "\n")
			if ended {
				text = strings.TrimSuffix(text, "\r")
			}
			if line = text + "|" + line[len(text):]; len(text) > limit {
				line = tooLong
			}
			want = append(want, line)
		}

		lines := Lines{Max: limit}
		var waiting []byte
		cut := func(atEOF bool) {
			for {
				line, consumed, ok := lines.Cut(waiting, atEOF)
				switch waiting = waiting[consumed:]; {
				case !ok:
					return
				case line.TooLong:
					got = append(got, tooLong)
				default:
					got = append(got, string(line.Text)+"|"+string(line.Ending))
				}
			}
		}
		for piece := range slices.Chunk([]byte(input), 1+int(pieceSize)) {
			waiting = append(waiting, piece...)
			if cut(false); len(waiting) > limit+len("\r") {
				t.Fatalf("%d bytes are left waiting", len(waiting))
			}
		}
		if cut(true); !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	})
}
