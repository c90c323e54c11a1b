//go:build linux

package upstream_test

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
	_ "github.com/caddyserver/caddy/v2/modules/filestorage"

	_ "github.com/caddy-ioloop/ioloop/handlers/proxy"
	"github.com/caddy-ioloop/ioloop/internal/looptest"
	"github.com/caddy-ioloop/ioloop/layer4"
	_ "github.com/caddy-ioloop/ioloop/layer4/app"
	"github.com/caddy-ioloop/ioloop/layer4/upstream"
)

// A rig is a Caddy in the test's own process, for what only Go code can ask or replace.
type rig struct {
	*testing.T
	dir string
}

func newRig(t *testing.T) rig {
	dir, err := os.MkdirTemp("", "proxy") // short enough for sockets' paths
	r := rig{t, dir}
	r.must(err)
	t.Cleanup(func() {
		r.must(caddy.Stop())
		r.must(os.RemoveAll(dir))
	})
	return r
}

func (r rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

// load runs a proxy that prefers the first of the addresses.
func (r rig) load(addresses ...string) {
	r.loadChecked(`{"passive": {"fail_duration": "1h"}}`, addresses...)
}

func (r rig) loadChecked(checks string, addresses ...string) {
	r.must(caddy.Load(fmt.Appendf(nil, `{
		"admin": {"disabled": true, "config": {"persist": false}},
		"logging": {"logs": {"default": {"writer": {"output": "discard"}}}},
		"storage": {"module": "file_system", "root": %q},
		"apps": {"ioloop": {"loops": 1, "servers": {"a": {"listen": ["unix/%s/proxy"], "routes": [{"handle": [{
			"handler": "proxy", "upstreams": [{"dial": ["%s"]}],
			"load_balancing": {"selection": {"policy": "first"}}, "health_checks": %s
		}]}]}}}}}`, r.dir, r.dir, strings.Join(addresses, `"]}, {"dial": ["`), checks), true))
}

// upstream greets with a letter, and holds each connection until the client closes it.
func (r rig) upstream(address, letter string) string {
	listener, err := net.Listen("tcp", address)
	r.must(err)
	r.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				io.WriteString(conn, letter)
				conn.Read(make([]byte, 1))
			}()
		}
	}()
	return listener.Addr().String()
}

func (r rig) connect() (conn net.Conn, letter string) {
	conn, err := net.Dial("unix", filepath.Join(r.dir, "proxy"))
	r.must(err)
	r.Cleanup(func() { conn.Close() })
	conn.SetDeadline(time.Now().Add(time.Minute))
	got := make([]byte, 1)
	n, _ := conn.Read(got)
	return conn, string(got[:n])
}

func (r rig) expect(want string) net.Conn {
	r.Helper()
	conn, got := r.connect()
	if got != want {
		r.Fatalf("the client was greeted by %q, want %q", got, want)
	}
	return conn
}

func statusOf(address string) upstream.Status {
	for _, status := range upstream.Upstreams() {
		if status.Address == address {
			return status
		}
	}
	return upstream.Status{}
}

func TestDrainingStopsOnlyNewConnectionsAndOutlastsReloads(t *testing.T) {
	r := newRig(t)
	a, b := r.upstream("127.0.0.1:0", "a"), r.upstream("127.0.0.1:0", "b")
	r.load(a, b)
	r.expect("a")

	_, err := upstream.SetDraining("tcp/"+a, true)
	r.must(err)
	r.load(a, b)
	r.expect("b")
	if status := statusOf(a); !status.Draining || status.Connections != 1 || status.State != upstream.Up {
		t.Errorf("the drained upstream is %+v", status)
	}

	_, err = upstream.SetDraining(a, false)
	r.must(err)
	r.expect("a")
	if _, err := upstream.SetDraining(a+"0", true); err == nil || !strings.Contains(err.Error(), "did you mean "+a) {
		t.Errorf("draining an unknown address gave %v", err)
	}
}

func TestARemovedUpstreamIsListedUntilItsLastConnectionEnds(t *testing.T) {
	r := newRig(t)
	a, b := r.upstream("127.0.0.1:0", "a"), r.upstream("127.0.0.1:0", "b")
	r.load(a)
	client := r.expect("a")
	r.load(b)
	if status := statusOf(a); status.Connections != 1 {
		t.Errorf("the removed upstream is %+v", status)
	}
	client.Close()
	looptest.Eventually(t, "the upstream to be forgotten", func() bool { return statusOf(a) == upstream.Status{} })
}

func TestStatusSaysSinceWhenAndWhyAnUpstreamFails(t *testing.T) {
	r := newRig(t)
	missing := "unix/" + filepath.Join(r.dir, "missing")
	r.load(missing)
	before := time.Now()
	r.expect("")
	first := statusOf(missing)
	if first.State != upstream.Failing || !strings.Contains(first.Reason, "no such file") || first.Since.Before(before) || first.Connections != 0 {
		t.Errorf("the status is %+v", first)
	}
	r.expect("")
	if second := statusOf(missing); second != first {
		t.Errorf("a second failure changed the status to %+v", second)
	}
}

func TestChecksAndProbesGoOnWhileTheClientsLoopsAreStuck(t *testing.T) {
	for name, checks := range map[string]string{"checks": `{"active": {"interval": "10ms"}}`, "probes": `{"passive": {"fail_duration": "10ms"}}`} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			path := filepath.Join(r.dir, "upstream")
			r.loadChecked(checks, "unix/"+path)
			r.expect("")
			for _, loop := range layer4.Loops() {
				blocked := make(chan struct{})
				loop.Post(func() { close(blocked); <-t.Context().Done() })
				looptest.Receive(t, blocked)
			}

			listener, err := net.Listen("unix", path)
			r.must(err)
			defer listener.Close()
			looptest.Eventually(t, "the upstream to be up", func() bool { return statusOf("unix/"+path).State == upstream.Up })
		})
	}
}

func TestAHostNameIsFollowedAsItChangesAndAllItsAddressesAreTried(t *testing.T) {
	dns, system := looptest.StartDNS(t), net.DefaultResolver
	net.DefaultResolver = dns.Resolver()
	t.Cleanup(func() { net.DefaultResolver = system })
	r := newRig(t)
	_, port, _ := net.SplitHostPort(r.upstream("127.0.0.2:0", "a"))
	r.upstream("127.0.0.3:"+port, "b")

	dns.Set("db.test", "127.0.0.2")
	r.load("db.test:" + port)
	r.expect("a")

	dns.Set("db.test", "127.0.0.4", "127.0.0.3")
	looptest.Eventually(t, "the new address to be used", func() bool {
		conn, letter := r.connect()
		conn.Close()
		time.Sleep(20 * time.Millisecond) // to bound the connections made while the old answer is cached
		return letter == "b"
	})
}
