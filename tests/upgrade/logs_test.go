//go:build linux

package upgrade_test

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

// rollingLog returns the global option for an access log, of ours and of the sites, that rolls at 1 MiB.
func rollingLog(t *testing.T) (option, dir string) {
	dir = t.TempDir()
	return "log access {\ninclude ioloop.log.access http.log.access\noutput file " + dir + "/access.log {\nroll_size 1MiB\nroll_keep 1000\n}\n}", dir
}

// padding makes a log roll after a few hundred entries.
var padding = "log_append padding " + strings.Repeat("x", 4000)

// readRolledLog counts the entries of each logger, in all of a log's files. Caddy must have stopped.
func readRolledLog(t *testing.T, dir string) (entries map[string]int, files int) {
	t.Helper()
	// Caddy may exit while it compresses a file. That leaves a .gz.tmp, and the plain file whole.
	paths, _ := filepath.Glob(dir + "/*")
	paths = slices.DeleteFunc(paths, func(path string) bool { return strings.HasSuffix(path, ".gz.tmp") })
	entries, ids := map[string]int{}, map[uint64]bool{}
	for _, path := range paths {
		var input io.Reader = strings.NewReader(harness.ReadFile(t, path))
		if plain, packed := strings.CutSuffix(path, ".gz"); packed {
			if slices.Contains(paths, plain) { // Caddy stopped before it had removed the plain file
				continue
			}
			var err error
			input, err = gzip.NewReader(input)
			harness.Must(t, err)
		}
		text, err := io.ReadAll(input)
		harness.Must(t, err)
		for line := range bytes.Lines(text) {
			var entry struct {
				Logger string
				ID     uint64
			}
			if json.Unmarshal(line, &entry) != nil || entry.ID != 0 && ids[entry.ID] {
				t.Fatalf("%s has a line that is broken or repeated: %.200q", path, line)
			}
			entries[entry.Logger]++
			ids[entry.ID] = true
		}
	}
	return entries, len(paths)
}

func TestOldAndNewProcessesLoseNoLineOfALogThatRolls(t *testing.T) {
	t.Parallel()
	address, site, backend := harness.FreeAddr(t), harness.FreeAddr(t), harness.Listen(t, nil)
	option, dir := rollingLog(t)
	caddy := harness.StartUpgradable(t, harness.WithGlobalOptions(option, harness.Appf("grace_period 0\n%s {\nlog\n%s\necho\n}", address, padding))+
		fmt.Sprintf("http://:%s {\nbind 127.0.0.1\nlog\nreverse_proxy %s\n}", harness.Port(site), backend.Addr), nil)
	const roll, lasting = 300, 20
	visit := func(times int) {
		for range times {
			harness.Must(t, harness.Visit(address, nil, "a", "a"))
		}
	}
	visit(roll)
	var clients []*harness.Conn
	for range lasting {
		clients = append(clients, harness.Dial(t, address))
	}
	expectEchoes(clients...)
	waiting := harness.Dial(t, site)
	waiting.Send(request)
	answering := backend.Accept()

	caddy.Upgrade(nil)
	visit(roll)
	answering.Send("HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
	waiting.ReceiveAll()
	for _, client := range clients[1:] { // the first is logged at the exit
		client.Close()
		visit(1)
	}
	harness.Must(t, syscall.Kill(caddy.PID, syscall.SIGTERM))
	caddy.Wait()

	entries, files := readRolledLog(t, dir)
	if want := 2*roll + 2*lasting - 1; entries["ioloop.log.access"] != want || entries["http.log.access"] != 1 || files < 3 {
		t.Errorf("%d files have %v, want %d entries of ours and one of the site's, in at least 3", files, entries, want)
	}
}
