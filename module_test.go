package ioloop_test

import (
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/caddyserver/caddy/v2"
	_ "github.com/caddyserver/caddy/v2/modules/logging"

	_ "github.com/caddy-ioloop/ioloop"
	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/looptest"
	"github.com/caddy-ioloop/ioloop/layer4"
)

func TestModulesDoNotTakeCaddyL4sNames(t *testing.T) {
	for _, id := range caddy.Modules() {
		if strings.Contains(id, "layer4") || id == "tls.handshake_match.alpn" {
			t.Errorf("%s is registered, so a binary with both plugins would panic", id)
		}
	}
}

// fragile is a third party's handler. It echoes, but panics at an exclamation mark.
type fragile struct{}

func init() { caddy.RegisterModule(fragile{}) }

func (fragile) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "ioloop.handlers.fragile", New: func() caddy.Module { return new(fragile) }}
}

func (f fragile) Handle(c *layer4.Conn)             { c.SetReceiver(f) }
func (fragile) OnEOF(s *eventloop.Stream, _ []byte) { s.Close() }

func (fragile) OnData(s *eventloop.Stream, in []byte) int {
	if in[0] == '!' {
		panic("too loud")
	}
	s.Write(in)
	return len(in)
}

// Caddy runs in this process, because the binary that the end-to-end tests drive has no handler that panics.
func TestHandlersPanicCostsOneConnectionAndIsLogged(t *testing.T) {
	dir := t.TempDir()
	socket, log := filepath.Join(dir, "s"), filepath.Join(dir, "log")
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	must(caddy.Load(fmt.Appendf(nil, `{
		"admin": {"disabled": true, "config": {"persist": false}},
		"logging": {"logs": {"default": {"writer": {"output": "file", "filename": %q}}}},
		"apps": {"ioloop": {"loops": 1, "servers": {
			"a": {"listen": [%q], "routes": [{"handle": [{"handler": "fragile"}]}]}
		}}}
	}`, log, "unix/"+socket), true))
	defer caddy.Stop()

	dial := func() net.Conn {
		conn, err := net.Dial("unix", socket)
		must(err)
		t.Cleanup(func() { conn.Close() })
		conn.SetDeadline(time.Now().Add(looptest.Patience))
		return conn
	}
	ask := func(conn net.Conn, text string) error {
		io.WriteString(conn, text)
		_, err := io.ReadFull(conn, make([]byte, len(text)))
		return err
	}

	bystander := dial()
	must(ask(bystander, "before"))
	if err := ask(dial(), "!"); err == nil || os.IsTimeout(err) {
		t.Fatalf("got error %v, want the connection closed", err)
	}
	must(ask(bystander, "after"))
	must(ask(dial(), "new"))

	looptest.Eventually(t, "the panic is logged with its stack", func() bool {
		text, _ := os.ReadFile(log)
		return strings.Contains(string(text), "too loud") && strings.Contains(string(text), "fragile.OnData")
	})
}
