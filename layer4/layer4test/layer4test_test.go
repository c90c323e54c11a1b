//go:build linux

package layer4test_test

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/layer4test"
)

// A module does what its argument names, rightly or wrongly.
type module struct {
	Does string
	id   caddy.ModuleID
	app  string
}

func init() {
	caddy.RegisterModule(&module{id: "ioloop.handlers.test"})
	caddy.RegisterModule(&module{id: "ioloop.matchers.test"})
}

func (m *module) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: m.id, New: func() caddy.Module { return &module{id: m.id} }}
}

func (m *module) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	d.Next()
	d.Args(&m.Does)
	return nil
}

func (m *module) Provision(ctx caddy.Context) error {
	if m.Does != "app" {
		return nil
	}
	app, err := layer4.AppOf(ctx)
	app.OnActive(func() { m.app += " and active" })
	app.OnStart(func() error { m.app = "started"; return nil })
	return err
}

func (m *module) Handle(c *layer4.Conn) {
	eventloop.Go(c, func(co *eventloop.Coroutine) (any, error) {
		switch m.Does {
		case "panic":
			panic("boom")
		case "app":
			c.WriteString(m.app)
			c.Close()
			return nil, nil
		case "skip":
			eventloop.Sleep(co, time.Millisecond).Await(co)
			_, err := c.ReadUntil(co, "\n", 5).Await(co)
			if err == nil {
				c.Next()
			}
			return nil, err
		}
		for {
			piece, err := c.ReadSome(co, 100).Await(co)
			if err != nil {
				return nil, err
			}
			c.WriteString("[" + string(piece) + "]")
		}
	})
}

func (m *module) Match(_ *layer4.Client, peeked []byte) layer4.Verdict {
	switch {
	case strings.HasPrefix(string(peeked), "hi"):
		return layer4.Yes
	case m.Does == "careful" && (len(peeked) == 0 || string(peeked) == "h"):
		return layer4.NeedMore
	}
	return layer4.No
}

// A recorder keeps the errors that would fail a test.
type recorder struct {
	testing.TB
	sync.Mutex
	errors []string
}

func (r *recorder) Errorf(format string, args ...any) {
	r.Lock()
	defer r.Unlock()
	r.errors = append(r.errors, fmt.Sprintf(format, args...))
}

func TestInputArrivesInExactlyTheGivenPieces(t *testing.T) {
	if got := layer4test.NewServer(t, "test brackets").Run("a", "bc", "d"); got.Output != "[a][bc][d]" || got.Cause != eventloop.CauseDone || got.Passed {
		t.Errorf("got %v", got)
	}
}

func TestAResultShowsWhatWasPassedOnOrWhyItFailed(t *testing.T) {
	server := layer4test.NewServer(t, "test skip")
	got := server.RunEveryCut("head\nbody")
	if remote, _ := got.Expand("{l4.conn.remote_ip}"); !got.Passed || got.Rest != "body" || got.Output != "body" || remote != "192.0.2.1" {
		t.Errorf("got %v from %s", got, remote)
	}
	if got := server.RunEveryCut("too long\n"); got.Cause != eventloop.CauseTooLarge || got.Err == nil {
		t.Errorf("got %v", got)
	}
	if large := strings.Repeat("x", 1<<20); server.Run("\n"+large).Output != large {
		t.Error("large input did not come back")
	}
}

func TestRoutesChooseAndTheAppStarts(t *testing.T) {
	server := layer4test.NewServer(t, "@hi test careful\nroute @hi {\ntest app\n}")
	if matched, other := server.RunEveryCut("hi"), server.RunEveryCut("ho"); matched.Output != "started and active" || !other.Passed {
		t.Errorf("got %v and %v", matched, other)
	}
}

func TestADialledClientHoldsAConversation(t *testing.T) {
	conn := layer4test.NewServer(t, "test brackets").Dial()
	for _, word := range []string{"one", "two"} {
		answer := make([]byte, 5)
		fmt.Fprint(conn, word)
		if _, err := io.ReadFull(conn, answer); err != nil || string(answer) != "["+word+"]" {
			t.Errorf("got %q, %v", answer, err)
		}
	}
}

func TestAModulesMistakesFailTheTest(t *testing.T) {
	for want, run := range map[string]func(testing.TB){
		"depends on how the input is cut": func(t testing.TB) { layer4test.NewServer(t, "test brackets").RunEveryCut("ab") },
		"panic: boom":                     func(t testing.TB) { layer4test.NewServer(t, "test panic").Run() },
		"to its first 0 bytes":            func(t testing.TB) { layer4test.Match(t, "test hasty", "hi") },
	} {
		r := &recorder{TB: t}
		run(r)
		if !slices.ContainsFunc(r.errors, func(text string) bool { return strings.Contains(text, want) }) {
			t.Errorf("got the errors %q, want %q", r.errors, want)
		}
	}
	for input, want := range map[string]layer4.Verdict{"hi": layer4.Yes, "h": layer4.NeedMore, "ho": layer4.No} {
		if got := layer4test.Match(t, "test careful", input); got != want {
			t.Errorf("%q: got %v, want %v", input, got, want)
		}
	}
}
