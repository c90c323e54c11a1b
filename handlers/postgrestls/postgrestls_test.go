package postgrestls

import (
	"strings"
	"testing"

	"github.com/caddy-ioloop/ioloop/internal/pgwire"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/layer4test"
)

func FuzzNegotiationIsTheSameHoweverInputIsCut(f *testing.F) {
	server := layer4test.NewServer(f, "postgres_tls")
	for in, want := range map[string]struct {
		answers, rest string
		passed        bool
	}{
		pgwire.SSLRequest + "\x16":                  {"S", "\x16", true},
		pgwire.GSSEncRequest + pgwire.SSLRequest:    {"NS", "", true},
		pgwire.GSSEncRequest + pgwire.GSSEncRequest: {answers: "N" + needsTLS},

		"\x16\x03\x01":     {"", "\x16\x03\x01", true},
		"\x00\x00\x00":     {},
		"\x00\x00\x00\x09": {answers: needsTLS},
	} {
		got := server.Run(in)
		if got.Output != want.answers+want.rest || got.Rest != want.rest || got.Passed != want.passed || !got.Passed && got.Cause != layer4.CauseBadInput {
			f.Errorf("%q gives %v, want %+v", in, got, want)
		}
		f.Add(in)
	}
	f.Fuzz(func(t *testing.T, in string) {
		if got := layer4test.NewServer(t, "postgres_tls").RunEveryCut(in); !strings.HasSuffix(in, got.Rest) {
			t.Errorf("got %v", got)
		}
	})
}
