//go:build linux

package server_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"path/filepath"
	"testing"
	"time"

	"github.com/caddyserver/caddy/v2"

	_ "github.com/caddy-ioloop/ioloop/handlers/echo"
	"github.com/caddy-ioloop/ioloop/internal/looptest"
	"github.com/caddy-ioloop/ioloop/internal/observe"
	"github.com/caddy-ioloop/ioloop/internal/root"
	"github.com/caddy-ioloop/ioloop/internal/server"
	"github.com/caddy-ioloop/ioloop/layer4"
	_ "github.com/caddy-ioloop/ioloop/layer4/app"
)

// Caddy runs in this process, because no built-in handler blocks its loop.

// loadEcho serves echo on Unix sockets.
func loadEcho(t *testing.T, loops, perIP int, paths ...string) {
	t.Helper()
	var addresses []string
	for _, path := range paths {
		addresses = append(addresses, "unix/"+path)
	}
	listen, _ := json.Marshal(addresses)
	var err error
	finishes(t, func() {
		err = caddy.Load(fmt.Appendf(nil, `{
			"admin": {"disabled": true, "config": {"persist": false}},
			"logging": {"logs": {"default": {"writer": {"output": "discard"}}}},
			"apps": {"ioloop": {"loops": %d, "grace_period": "100ms", "servers": {
				"a": {"listen": %s, "max_connections_per_ip": %d, "routes": [{"handle": [{"handler": "echo"}]}]}
			}}}
		}`, loops, listen, perIP), true)
	})
	if err != nil {
		t.Fatal(err)
	}
}

func finishes(t *testing.T, f func()) {
	t.Helper()
	done := make(chan struct{})
	go func() { f(); close(done) }()
	looptest.Receive(t, done)
}

func echoed(t *testing.T, path string) net.Conn {
	t.Helper()
	conn, err := net.Dial("unix", path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	conn.SetDeadline(time.Now().Add(looptest.Patience))
	conn.Write([]byte("x"))
	if _, err := io.ReadFull(conn, make([]byte, 1)); err != nil {
		t.Fatal(err)
	}
	return conn
}

// block holds a loop until the test ends.
func block(t *testing.T, loop int) {
	blocked := make(chan struct{})
	layer4.Loops()[loop].Post(func() {
		close(blocked)
		<-t.Context().Done()
	})
	looptest.Receive(t, blocked)
}

func stopAtEnd(t *testing.T) { t.Cleanup(func() { caddy.Stop() }) }

func TestWhileALoopIsStuckTheOthersServeAndReloadAndExitEnd(t *testing.T) {
	stopAtEnd(t)
	dir := t.TempDir()
	a, b, c := filepath.Join(dir, "a"), filepath.Join(dir, "b"), filepath.Join(dir, "c")
	loadEcho(t, 2, 0, a, b)
	echoed(t, a)
	echoed(t, a) // one is on the loop that will be stuck
	block(t, 0)
	for range 4 {
		echoed(t, a)
		echoed(t, b)
	}

	loadEcho(t, 2, 100, a, c)
	last := echoed(t, c)
	finishes(t, func() {
		if listed := len(server.Of(root.Process()).Connections(func(observe.ConnInfo) bool { return true })); listed != 10 {
			t.Errorf("%d connections are listed, want the 10 of the loop that answers", listed)
		}
	})

	finishes(t, func() { caddy.Stop(); server.Of(root.Process()).Drain() })
	if _, err := last.Read(make([]byte, 1)); err == nil {
		t.Error("the drain left a connection open")
	}
}

func TestAReloadOfManySocketsWaitsForNoLoop(t *testing.T) {
	stopAtEnd(t)
	dir := t.TempDir()
	var paths []string
	for i := range 150 {
		paths = append(paths, filepath.Join(dir, fmt.Sprint(i)))
	}
	loadEcho(t, 1, 0, paths[:100]...)
	echoed(t, paths[0])

	// Each wait for this loop would last until its next turn.
	busy, turns := layer4.Loops()[0], make(chan struct{})
	var work func()
	work = func() {
		select {
		case <-turns:
		case <-time.After(900 * time.Millisecond):
			busy.Post(work)
		}
	}
	busy.Post(work)
	loadEcho(t, 1, 0, paths[50:]...)
	close(turns)
	echoed(t, paths[50])
	echoed(t, paths[149])
}
