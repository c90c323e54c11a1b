//go:build linux

package layer4_test

import (
	"fmt"
	"io"
	"testing"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/layer4test"
)

func init() { caddy.RegisterModule(new(puttingBack)) }

// puttingBack cancels two Receives of the first datagram, and adds a filter before each. It
// then passes the session on, and each answer is preceded by what the filters have seen.
type puttingBack struct{ ordinaryGo }

func (*puttingBack) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "ioloop.handlers.putting_back", New: func() caddy.Module { return new(puttingBack) }}
}

func (*puttingBack) UnmarshalCaddyfile(*caddyfile.Dispenser) error { return nil }

func (*puttingBack) HandleSession(s *layer4.Session) {
	var seen []byte
	reporting := false
	addFilter := func(name string) {
		s.AddFilter(func(datagram []byte, toClient bool) bool {
			if !toClient {
				seen = fmt.Appendf(seen, "%s:%s ", name, datagram)
			} else if name == "a" && !reporting {
				reporting = true
				s.Send(seen)
				reporting = false
				return false
			}
			return true
		})
	}
	eventloop.CallSoon(s, func() { // by then the first datagram is held
		for _, name := range []string{"a", "b"} {
			addFilter(name)
			s.Receive(s).Cancel()
		}
		addFilter("c")
		s.Next()
	})
}

func TestADatagramThatWasPutBackPassesEachFilterOnce(t *testing.T) {
	conn, answer := layer4test.DialUDP(t, "putting_back"), make([]byte, 100)
	for i, want := range []string{"a:0 b:0 c:0 ", "a:0 b:0 c:0 a:1 b:1 c:1 "} {
		io.WriteString(conn, fmt.Sprint(i))
		if n, err := conn.Read(answer); err != nil || string(answer[:n]) != want {
			t.Fatalf("the filters saw %q, %v; want %q", answer[:n], err, want)
		}
	}
}
