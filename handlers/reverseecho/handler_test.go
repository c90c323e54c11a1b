package reverseecho

import (
	"context"
	"io"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/looptest"
	"github.com/caddy-ioloop/ioloop/layer4"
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
	loop := looptest.Start(t)
	for range 500 {
		var input strings.Builder
		for range random.IntN(30) {
			input.WriteString(parts[random.IntN(len(parts))])
		}
		maxBytes := 1 + random.IntN(60)
		want := answerToLines(input.String(), maxBytes)

		for _, longest := range []int{1, 3, 20, 1000} {
			var cuts []string
			for rest := input.String(); rest != ""; {
				n := min(len(rest), 1+random.IntN(longest))
				cuts, rest = append(cuts, rest[:n]), rest[n:]
			}
			if got := answerToCuts(t, loop, maxBytes, cuts); got != want {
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

// answerToCuts offers input as a stream does, but in exactly these cuts, which a socket would not promise.
func answerToCuts(t *testing.T, loop *eventloop.Loop, maxBytes int, cuts []string) string {
	t.Helper()
	h := &Handler{Mode: modeLines, MaxBytes: maxBytes}
	if err := h.Provision(caddy.Context{Context: context.Background()}); err != nil {
		t.Fatal(err)
	}
	echo := &lineEcho{Handler: h, lines: layer4.Lines{Max: maxBytes}}

	var address string
	looptest.Do(t, loop, func() {
		var listener *eventloop.Listener
		listener, err := eventloop.Listen(loop, "tcp", "127.0.0.1:0", func(s *eventloop.Stream) {
			listener.Close()
			var left []byte
			for _, cut := range cuts {
				left = append(left, cut...)
				if left = left[echo.OnData(s, left):]; s.Closed() {
					return
				}
			}
			echo.OnEOF(s, left)
		})
		if err != nil {
			t.Error(err)
			return
		}
		address = listener.Addr().String()
	})

	client, err := net.Dial("tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	client.SetDeadline(time.Now().Add(looptest.Patience))
	answer, err := io.ReadAll(client)
	if err != nil {
		t.Fatal(err)
	}
	return string(answer)
}
