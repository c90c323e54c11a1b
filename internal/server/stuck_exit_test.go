//go:build linux

package server_test

import (
	"errors"
	"io"
	"net"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddy-ioloop/ioloop/internal/looptest"
	"github.com/caddy-ioloop/ioloop/internal/root"
	"github.com/caddy-ioloop/ioloop/internal/server"
	"github.com/caddy-ioloop/ioloop/layer4"
)

func init() { caddy.RegisterModule(hanger{}) }

// A hanger sends the first part of a reply, and then blocks its loop for good.
type hanger struct{}

func (hanger) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "ioloop.handlers.test_hang", New: func() caddy.Module { return new(hanger) }}
}

func (hanger) Handle(c *layer4.Conn) {
	c.Write(make([]byte, 8<<10)) // enough to be sent at once
	select {}
}

func TestExitResetsTheClientsOfAStuckLoop(t *testing.T) {
	if os.Getenv("IOLOOP_TEST_STUCK") != "" {
		serveUntilInputEnds(t)
		return
	}
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env, child.Stderr = append(os.Environ(), "IOLOOP_TEST_STUCK=1"), os.Stderr
	var addresses []string
	for range 2 {
		listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
		must(t, err)
		defer listener.Close()
		file, err := listener.File()
		must(t, err)
		defer file.Close()
		child.ExtraFiles, addresses = append(child.ExtraFiles, file), append(addresses, listener.Addr().String())
	}
	input, err := child.StdinPipe()
	must(t, err)
	must(t, child.Start())

	var clients []net.Conn
	for i, request := range []string{"echo this", ""} {
		client, err := net.Dial("tcp", addresses[i])
		must(t, err)
		defer client.Close()
		client.SetDeadline(time.Now().Add(looptest.Patience))
		io.WriteString(client, request)
		_, err = client.Read(make([]byte, 1))
		must(t, err)
		clients = append(clients, client)
	}
	input.Close()
	must(t, child.Wait())
	for i, client := range clients {
		if _, err := io.ReadAll(client); !errors.Is(err, syscall.ECONNRESET) {
			t.Errorf("client %d ended with the error %v, want a reset", i, err)
		}
	}
}

func serveUntilInputEnds(t *testing.T) {
	must(t, caddy.Load([]byte(`{
		"admin": {"disabled": true, "config": {"persist": false}},
		"logging": {"logs": {"default": {"writer": {"output": "discard"}}}},
		"apps": {"ioloop": {"loops": 1, "grace_period": "100ms", "servers": {
			"a": {"listen": ["fd/3"], "routes": [{"handle": [{"handler": "echo"}]}]},
			"b": {"listen": ["fd/4"], "routes": [{"handle": [{"handler": "test_hang"}]}]}
		}}}
	}`), true))
	io.ReadAll(os.Stdin)
	caddy.Stop()
	server.Of(root.Process()).Drain()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
