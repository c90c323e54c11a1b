//go:build linux

// Package saved_test checks that bans, drains and weights outlast a process, and reach a cluster.
package saved_test

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

// greeter is an upstream that says its name, and then echoes.
func greeter(t *testing.T, name string) *harness.Upstream {
	return harness.Listen(t, func(conn net.Conn) {
		conn.Write([]byte(name))
		harness.Echo(conn)
	})
}

// greetingFrom returns the first byte that a client from a loopback address gets, or "" if it is reset. It knocks until the port is open.
func greetingFrom(ip, address string) string {
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(ip)}, Timeout: harness.Patience}
	conn, err := dialer.Dial("tcp", address)
	for began := time.Now(); errors.Is(err, syscall.ECONNREFUSED) && time.Since(began) < harness.Patience; {
		time.Sleep(time.Millisecond)
		conn, err = dialer.Dial("tcp", address)
	}
	if err != nil {
		return ""
	}
	defer conn.Close()
	conn.SetDeadline(time.Now().Add(harness.Patience))
	greeting := make([]byte, 1)
	n, _ := conn.Read(greeting)
	return string(greeting[:n])
}

func savedFiles(caddy *harness.Caddy) []string {
	files, _ := filepath.Glob(caddy.Home + "/.local/share/caddy/ioloop/*")
	return files
}

func TestCrashKeepsADrainAWeightAndABanFromTheFirstClientOn(t *testing.T) {
	t.Parallel()
	a, b, c, address := greeter(t, "a"), greeter(t, "b"), greeter(t, "c"), harness.FreeAddr(t)
	config := harness.Appf("%s {\nproxy %s %s %s {\nlb_policy weighted_round_robin\n}\n}", address, a.Addr, b.Addr, c.Addr)
	caddy := harness.Start(t, config)
	caddy.Operate("drain", a.Addr)
	caddy.Operate("weight", b.Addr, "0")
	caddy.Operate("ban", "127.0.0.2")
	caddy.Kill()

	// These knock from before the port opens.
	knock := func(ip, allowed string) *harness.Storm {
		return harness.StartStorm(t, 1, func() error {
			if greeting := greetingFrom(ip, address); greeting != "" && greeting != allowed {
				return fmt.Errorf("a client from %s reached %s", ip, greeting)
			}
			return nil
		})
	}
	storms := []*harness.Storm{knock("127.0.0.1", "c"), knock("127.0.0.2", "")}
	caddy = caddy.StartAgain(config)
	harness.Eventually(t, "some clients to be served", func() bool { return c.Accepted() > 5 })
	for _, storm := range storms {
		storm.Stop()
	}
	harness.ExpectLines(t, caddy.Operate("status"), a.Addr+` .*drain`)
	caddy.WaitLog("restored the saved settings", `"bans":1`, `"drains_and_weights":2`)
}

func TestOnlyARunningCaddyWithPersistConfigWrites(t *testing.T) {
	t.Parallel()
	address := harness.FreeAddr(t)
	config := harness.Appf("cluster edge\n%s {\necho\n}", address)
	caddy := harness.Start(t, harness.WithGlobalOptions("persist_config off", harness.Appf("%s {\necho\n}", address)))
	caddy.Operate("ban", "192.0.2.1")
	file := harness.WriteFile(t, "Caddyfile", config)
	_, err := caddy.Run("validate", "--config", file)
	harness.Must(t, err)
	caddy.Operate("explain", address, "--config", file)
	caddy.Stop()
	if files := savedFiles(caddy); len(files) > 0 {
		t.Errorf("wrote %v", files)
	}
}

func TestStoredSampleLoadsAndANewerFileIsLeftAndStopsNobody(t *testing.T) {
	t.Parallel()
	address := harness.FreeAddr(t)
	config := harness.Appf("%s {\nproxy %s\n}", address, greeter(t, "a").Addr)
	caddy := harness.Start(t, config)
	caddy.Operate("ban", "192.0.2.1")
	file := savedFiles(caddy)[0]
	startWith := func(content string) {
		caddy.Kill()
		harness.Must(t, os.WriteFile(file, []byte(content), 0o600))
		caddy = caddy.StartAgain(config)
	}

	sample := harness.ReadFile(t, filepath.Join(harness.Root(), "tests/testdata/saved/format2.json"))
	startWith(sample)
	if greetingFrom("127.0.9.1", address) != "" || greetingFrom("127.0.0.1", address) != "a" {
		t.Error("the sample's ban is not in force")
	}

	newer := strings.Replace(sample, `"format":2`, `"format":3`, 1)
	startWith(newer)
	caddy.WaitLog(`"level":"error"`, file, "from a newer ioloop")
	_, err := caddy.Run("ioloop", "ban", "127.0.0.2")
	harness.ExpectError(t, err, "is in force, but a restart would lose it", file)
	if greetingFrom("127.0.0.2", address) != "" || greetingFrom("127.0.9.1", address) != "a" {
		t.Error("want the new ban in force, and none of the file's")
	}
	harness.ExpectLines(t, caddy.Operate("status"), "from a newer ioloop")
	caddy.Stop()
	if harness.ReadFile(t, file) != newer {
		t.Error("the file was changed")
	}
}

func TestOldProcessLeavesTheFileAndTheClusterToTheNewOne(t *testing.T) {
	t.Parallel()
	a, storage, address := greeter(t, "a"), t.TempDir(), harness.FreeAddr(t)
	caddy := harness.StartUpgradable(t, inCluster(storage, address, a.Addr), nil)
	other := harness.Start(t, inCluster(storage, harness.FreeAddr(t), a.Addr))
	caddy.Operate("ban", "192.0.2.1")
	client := harness.Dial(t, address)
	client.Expect("a")
	old := caddy.Upgrade(nil)

	other.Operate("unban", "192.0.2.1")
	_, err := other.Run("ioloop", "drain", a.Addr, "--wait", "--timeout", "3s")
	harness.ExpectError(t, err, "goes on draining", caddy.AdminAddr())
	other.Operate("ban", "127.0.0.1")
	client.ExpectReset()
	other.Operate("drain", a.Addr, "--wait")
	caddy.AwaitRetired(old)
	if records, _ := filepath.Glob(storage + "/ioloop/clusters/edge/instances/*.json"); len(records) != 2 {
		t.Errorf("the instances are %v", records)
	}
	harness.Eventually(t, "the file to have the last ban", func() bool {
		return strings.Contains(harness.ReadFile(t, savedFiles(caddy.Caddy)[0]), "127.0.0.1/32")
	})
}
