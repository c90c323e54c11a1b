//go:build linux

package ioloop_test

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/looptest"
	"github.com/caddy-ioloop/ioloop/layer4"
)

// careless is a third party's handler. It blocks until it is released, or its coroutine returns an error.
type careless struct{ Blocks bool }

var release = make(chan struct{})

func init() { caddy.RegisterModule(careless{}) }

func (careless) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "ioloop.handlers.careless", New: func() caddy.Module { return new(careless) }}
}

func (h careless) Handle(c *layer4.Conn) {
	if h.Blocks {
		<-release
	}
	eventloop.Go(c, func(*eventloop.Coroutine) (any, error) { return nil, errors.New("out of ink") })
}

// expectLogOfCareless has one client served in this process. It waits for a log entry with all the fragments, and then for the client's end.
func expectLogOfCareless(t *testing.T, blocks bool, fragments ...string) {
	dir := t.TempDir()
	socket, log := filepath.Join(dir, "s"), filepath.Join(dir, "log")
	err := caddy.Load(fmt.Appendf(nil, `{
		"admin": {"disabled": true, "config": {"persist": false}},
		"logging": {"logs": {"default": {"writer": {"output": "file", "filename": %q}}}},
		"apps": {"ioloop": {"servers": {"a": {"listen": [%q], "routes": [{"handle": [{"handler": "careless", "Blocks": %v}]}]}}}}
	}`, log, "unix/"+socket, blocks), true)
	if err != nil {
		t.Fatal(err)
	}
	defer caddy.Stop()
	conn, err := net.Dial("unix", socket)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()

	looptest.Eventually(t, "the log has "+strings.Join(fragments, " and "), func() bool {
		text, _ := os.ReadFile(log)
		return slices.ContainsFunc(strings.Split(string(text), "\n"), func(entry string) bool {
			return !slices.ContainsFunc(fragments, func(fragment string) bool { return !strings.Contains(entry, fragment) })
		})
	})
	if blocks {
		release <- struct{}{}
	}
	conn.SetDeadline(time.Now().Add(looptest.Patience))
	if _, err := io.ReadAll(conn); errors.Is(err, os.ErrDeadlineExceeded) {
		t.Error("the connection is still open")
	}
}

func TestHandlersErrorEndsItsConnectionAndIsLoggedByName(t *testing.T) {
	expectLogOfCareless(t, false, "a handler failed", "careless.Handle", "out of ink")
}

func TestBlockingHandlerIsLoggedWithItsStack(t *testing.T) {
	expectLogOfCareless(t, true, "a loop is blocked", "careless.Handle", "mistakes_test.go:")
}
