//go:build linux

package layer4_test

import (
	"io"
	"strings"
	"testing"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddy-ioloop/ioloop/eventloop"
	_ "github.com/caddy-ioloop/ioloop/handlers/subroute"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/layer4test"
)

func init() {
	caddy.RegisterModule(new(scripted))
	caddy.RegisterModule(gate{})
}

// scripted runs the script that its argument names.
type scripted struct{ Script string }

func (*scripted) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "ioloop.handlers.scripted", New: func() caddy.Module { return new(scripted) }}
}

func (h *scripted) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	d.Next()
	d.Args(&h.Script)
	return nil
}

func (h *scripted) Handle(c *layer4.Conn) { scripts[h.Script](c) }

// HandleSession calls Next, and again once the gate has the session.
func (*scripted) HandleSession(s *layer4.Session) {
	s.OnClose(func(cause eventloop.Cause, _ error) { sessionEnds <- cause })
	s.Next()
	eventloop.CallSoon(s, s.Next)
}

var sessionEnds = make(chan eventloop.Cause, 8)

// late passes a connection on, and misuses it once the next handler has it.
func late(misuse func(*layer4.Conn)) func(*layer4.Conn) {
	return func(c *layer4.Conn) {
		c.Next()
		eventloop.CallSoon(c, func() { misuse(c) })
	}
}

var scripts = map[string]func(*layer4.Conn){
	"next_twice":    func(c *layer4.Conn) { c.Next(); c.Next() },
	"next_later":    late((*layer4.Conn).Next),
	"write_later":   late(func(c *layer4.Conn) { c.WriteString("mine") }),
	"receive_later": late(func(c *layer4.Conn) { c.SetReceiver(nil) }),
	"read_later":    late(func(c *layer4.Conn) { c.ReadSome(c, 1).AddDoneCallback(func([]byte, error) {}) }),
	"read_at_once":  func(c *layer4.Conn) { c.Next(); c.ReadBytes(c, 1).AddDoneCallback(func([]byte, error) {}) },
	"route_again":   func(c *layer4.Conn) { c.Next(); new(layer4.Router).Handle(c) },

	"greet_after_next": func(c *layer4.Conn) { c.Next(); c.WriteString("hello ") },
	"watch_later": late(func(c *layer4.Conn) {
		c.SetValue("seen", c.Value("gate"))
		c.FilterOutput(eventloop.Filter{Data: func(p []byte) []byte { return append(p, c.Value("seen").(string)...) }})
	}),
}

// A gate passes on only a client that begins with the password.
type gate struct{}

func (gate) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "ioloop.handlers.gate", New: func() caddy.Module { return new(gate) }}
}

func (gate) UnmarshalCaddyfile(*caddyfile.Dispenser) error { return nil }

func (gate) HandleSession(*layer4.Session) {}

func (gate) Handle(c *layer4.Conn) {
	c.SetValue("gate", "!")
	eventloop.Go(c, func(co *eventloop.Coroutine) (any, error) {
		eventloop.Sleep(co, time.Millisecond).Await(co)
		word, err := c.ReadBytes(co, 4).Await(co)
		if string(word) == "open" {
			c.Next()
		} else {
			c.CloseWith(layer4.CauseRefused, err)
		}
		return nil, nil
	})
}

func TestAHandlerThatUsesAConnectionAfterNextEndsItAndIsNamed(t *testing.T) {
	for _, script := range []string{"next_twice", "next_later", "write_later", "receive_later", "read_later", "read_at_once", "route_again"} {
		for _, routes := range []string{"scripted " + script + "\ngate", "subroute {\nscripted " + script + "\n}\ngate"} {
			got := layer4test.NewServer(t, routes).Run("no password")
			if got.Passed || got.Output != "" || got.Cause != eventloop.CauseHandlerError || !strings.Contains(got.Err.Error(), "handler scripted") {
				t.Errorf("%q: got %v", routes, got)
			}
		}
	}
}

func TestAHandlerMayGreetAsItCallsNextAndGoOnWatchingAfterwards(t *testing.T) {
	for script, want := range map[string]string{"greet_after_next": "hello rest", "watch_later": "rest!"} {
		if got := layer4test.NewServer(t, "scripted "+script+"\ngate").Run("openrest"); got.Output != want || got.Cause != eventloop.CauseDone {
			t.Errorf("%s: got %v, want %q", script, got, want)
		}
	}
}

func TestASecondNextEndsASession(t *testing.T) {
	conn := layer4test.DialUDP(t, "scripted\ngate")
	io.WriteString(conn, "no password")
	select {
	case cause := <-sessionEnds:
		if cause != eventloop.CauseHandlerError {
			t.Errorf("it ended with %v", cause)
		}
	case <-time.After(10 * time.Second):
		t.Error("the session went on")
	}
}
