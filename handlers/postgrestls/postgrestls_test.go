package postgrestls

import (
	"testing"

	"github.com/caddy-ioloop/ioloop/internal/pgwire"
)

type outcome struct {
	answers       string
	size          int
	whole, failed bool
}

// negotiate gives the input to a scanner in pieces, until that has decided.
func negotiate(in []byte, piece int) (o outcome) {
	n := &negotiation{answer: func(text string) { o.answers += text }}
	for end := 0; end < len(in) && !o.whole && !o.failed; {
		end = min(len(in), end+piece)
		size, whole, err := n.scan(in[:end])
		o.size, o.whole, o.failed = size, whole, err != nil
	}
	return o
}

func FuzzNegotiationIsTheSameHoweverInputIsCut(f *testing.F) {
	for in, want := range map[string]outcome{
		pgwire.SSLRequest + "\x16":                  {"S", 8, true, false},
		pgwire.GSSEncRequest + pgwire.SSLRequest:    {"NS", 16, true, false},
		pgwire.GSSEncRequest + pgwire.GSSEncRequest: {"N", 0, false, true},
		"\x16\x03\x01":     {"", 0, true, false},
		"\x00\x00\x00":     {},
		"\x00\x00\x00\x09": {failed: true},
	} {
		if got := negotiate([]byte(in), len(in)); got != want {
			f.Errorf("%q gives %+v, want %+v", in, got, want)
		}
		f.Add([]byte(in), byte(0))
	}
	f.Fuzz(func(t *testing.T, in []byte, piece byte) {
		if whole, cut := negotiate(in, len(in)), negotiate(in, 1+int(piece)); whole != cut || whole.size > len(in) {
			t.Errorf("at once it gives %+v, and in pieces %+v", whole, cut)
		}
	})
}
