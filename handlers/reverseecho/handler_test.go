package reverseecho

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/caddy-ioloop/ioloop/layer4/layer4test"
)

func TestPiecesOfEverySizeAreReversed(t *testing.T) {
	var forwards []byte
	for n := range 100 {
		for size := 1; size <= n+1; size++ {
			got, want := slices.Clone(forwards), slices.Clone(forwards)
			reversePieces(got, size)
			for piece := range slices.Chunk(want, size) {
				slices.Reverse(piece)
			}
			if !slices.Equal(got, want) {
				t.Fatalf("in pieces of %d: got %v, want %v", size, got, want)
			}
		}
		forwards = append(forwards, byte(n))
	}
}

func TestACodePointStaysWholeAnywhereInLongASCII(t *testing.T) {
	for before := range 100 {
		for after := range 50 {
			a, b := strings.Repeat("a", before), strings.Repeat("b", after)
			got := []byte(a + "é" + b)
			if reverseText(got); string(got) != b+"é"+a {
				t.Fatalf("after %d and before %d bytes: got %q", before, after, got)
			}
		}
	}
}

func TestReprQuotesAndEscapesAsPythonDoes(t *testing.T) {
	for piece, want := range map[string]string{
		"a ~":                `b'a ~'`,
		`'`:                  `b"'"`,
		`"`:                  `b'"'`,
		`'"`:                 `b'\'"'`,
		"\\\t\n\r":           `b'\\\t\n\r'`,
		"\x00\a\x1f\x7f\xff": `b'\x00\x07\x1f\x7f\xff'`,
	} {
		if got := string(appendRepr(nil, []byte(piece))); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestLinesAnswersAlikeHoweverTheInputIsCut(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	parts := []string{"a", "bc", "0123456789", "ñ", "€", "😀", "\xff", "\xe2\x82", "exit", "\r", "\n", "\n", "\r\n"}
	servers := map[int]*layer4test.Server{}
	for range 500 {
		var input strings.Builder
		for range random.IntN(30) {
			input.WriteString(parts[random.IntN(len(parts))])
		}
		maxBytes := 1 + random.IntN(60)
		if servers[maxBytes] == nil {
			servers[maxBytes] = layer4test.NewServer(t, fmt.Sprintf("reverse_echo lines {\nmax_bytes %d\n}", maxBytes))
		}
		want := answerToLines(input.String(), maxBytes)

		for _, longest := range []int{1, 3, 20, 1000} {
			var cuts []string
			for rest := input.String(); rest != ""; {
				n := min(len(rest), 1+random.IntN(longest))
				cuts, rest = append(cuts, rest[:n]), rest[n:]
			}
			if got := servers[maxBytes].Run(cuts...).Output; got != want {
				t.Fatalf("with max_bytes %d, %q gave %q, want %q", maxBytes, cuts, got, want)
			}
		}
	}
}

// answerToLines is the manual's description of the mode, with no thought for speed.
func answerToLines(input string, maxBytes int) string {
	var answer strings.Builder
	for line := range strings.Lines(input) {
		text, ended := strings.CutSuffix(line, "\n")
		if ended {
			text = strings.TrimSuffix(text, "\r")
		}
		if len(text) > maxBytes {
			break
		}
		runes, bytes := []rune(text), []byte(text)
		slices.Reverse(runes)
		slices.Reverse(bytes)
		if utf8.ValidString(text) {
			bytes = []byte(string(runes))
		}
		answer.WriteString(string(bytes) + line[len(text):])
		if text == "exit" {
			break
		}
	}
	return answer.String()
}
