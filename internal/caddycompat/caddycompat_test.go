//go:build linux

package caddycompat

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddytls"
	_ "github.com/caddyserver/caddy/v2/modules/filestorage"
	_ "github.com/caddyserver/caddy/v2/modules/logging"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func provision(t *testing.T, text string) caddy.Context {
	t.Helper()
	config := new(caddy.Config)
	must(t, json.Unmarshal([]byte(text), config))
	ctx, err := caddy.ProvisionContext(config)
	must(t, err)
	return ctx
}

func listen(t *testing.T, text string) any {
	t.Helper()
	address, err := caddy.ParseNetworkAddress(text)
	must(t, err)
	opened, err := address.Listen(t.Context(), 0, net.ListenConfig{})
	must(t, err)
	t.Cleanup(func() { opened.(io.Closer).Close() })
	return opened
}

func TestAdminAddressIsTheConfigs(t *testing.T) {
	for config, want := range map[string]string{
		`{}`:                             caddy.DefaultAdminListen,
		`{"admin": {"listen": ":2020"}}`: ":2020",
		`{"admin": {"disabled": true}}`:  "",
	} {
		if got, err := AdminAddress(provision(t, config)); got != want || err != nil {
			t.Errorf("%s has %q, with the error %v", config, got, err)
		}
	}
}

func TestFieldThatIsRenamedOrRetypedIsAnErrorAndNoPanic(t *testing.T) {
	type renamed struct{ Config *caddy.Config }
	type retyped struct{ cfg caddy.Config }
	for _, ctx := range []any{new(renamed), &retyped{cfg: caddy.Config{}}} {
		if _, err := adminAddress(ctx); err == nil {
			t.Errorf("found an address in a %T", ctx)
		}
	}
}

func TestAutomatedNamesAreThoseOfTheTLSApp(t *testing.T) {
	ctx := provision(t, fmt.Sprintf(`{"storage": {"module": "file_system", "root": %q},
		"apps": {"tls": {"certificates": {"automate": ["mail.test"]}}}}`, t.TempDir()))
	app, err := ctx.App("tls")
	must(t, err)
	if names, err := AutomatedNames(app.(*caddytls.TLS)); !slices.Equal(names, []string{"mail.test"}) {
		t.Errorf("got %q, with the error %v", names, err)
	}
}

func TestLastConfigIsForgottenWhenCaddyForgetsIt(t *testing.T) {
	caddy.SetLastConfig("Caddyfile", "caddyfile", nil)
	if file, adapter, err := LastConfig(); file != "Caddyfile" || adapter != "caddyfile" {
		t.Errorf("got %q and %q, with the error %v", file, adapter, err)
	}
	caddy.ClearLastConfigIfDifferent("", "")
	if file, _, _ := LastConfig(); file != "" {
		t.Errorf("still got %q", file)
	}
}

func TestSocketsAreFoundInsideCaddys(t *testing.T) {
	_, err := SocketOf(listen(t, "tcp/127.0.0.1:0").(net.Listener))
	must(t, err)
	if _, address, err := UDPSocketOf(listen(t, "udp/127.0.0.1:0").(net.PacketConn)); address != "udp/127.0.0.1:0" {
		t.Errorf("got %q, with the error %v", address, err)
	}
}

func TestKeptSocketFileOutlastsItsListener(t *testing.T) {
	path := filepath.Join(t.TempDir(), "s")
	listener := listen(t, "unix/"+path).(net.Listener)
	sockets, err := UnixSockets()
	if !slices.ContainsFunc(sockets, func(s UnixSocket) bool { return s.Name == path && s.Key == "unix/"+path }) {
		t.Errorf("got %v, with the error %v", sockets, err)
	}
	must(t, KeepSocketFiles())
	must(t, listener.Close())
	_, err = os.Stat(path)
	must(t, err)
}

func TestAdoptedUnixSocketIsUsedAndItsFileGoesWithItsLastUser(t *testing.T) {
	for _, network := range []string{"unix", "unixgram"} {
		address := &net.UnixAddr{Net: network, Name: filepath.Join(t.TempDir(), "s")}
		var (
			theirs interface {
				File() (*os.File, error)
				io.Closer
			}
			err error
		)
		if network == "unix" {
			theirs, err = net.ListenUnix(network, address)
		} else {
			theirs, err = net.ListenUnixgram(network, address)
		}
		must(t, err)
		defer theirs.Close()
		file, err := theirs.File()
		must(t, err)
		before, _ := os.Stat(address.Name)

		held, err := AdoptUnixSocket(network+"/"+address.Name, file)
		must(t, err)
		used := listen(t, network+"/"+address.Name).(io.Closer)
		must(t, held.Close())
		if after, _ := os.Stat(address.Name); !os.SameFile(before, after) {
			t.Errorf("%s: the socket was bound again, or removed", network)
		}
		must(t, used.Close())
		if _, err := os.Stat(address.Name); err == nil {
			t.Errorf("%s: the file stays", network)
		}
	}
}

func TestRollingLogAppendsOnceReopenedAndCanBeRedirected(t *testing.T) {
	path, other := filepath.Join(t.TempDir(), "log"), filepath.Join(t.TempDir(), "other")
	provision(t, fmt.Sprintf(`{"logging": {"logs": {"a": {"include": ["a"], "writer": {"output": "file", "filename": %q, "roll_compression": "none"}}}}}`, path))
	logs, err := RollingLogs()
	must(t, err)
	log, found := logs["file:"+path]
	if !found {
		t.Fatalf("got %v", logs)
	}
	must(t, log.WriteCloser.(interface{ Rotate() error }).Rotate())
	io.WriteString(log, "1")
	log.Reopen()
	io.WriteString(log, "2")
	must(t, os.WriteFile(path, []byte("123"), 0o600)) // as another process would add to it
	io.WriteString(log, "4")
	if before := log.Redirect(other); before != path {
		t.Errorf("the path was %q", before)
	}
	io.WriteString(log, "5")
	first, _ := os.ReadFile(path)
	second, _ := os.ReadFile(other)
	if string(first) != "1234" || string(second) != "5" {
		t.Errorf("the files have %q and %q", first, second)
	}
}
