package reload_test

import (
	"crypto/rand"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

// generation is a server that reverses lines, and can be told from others by its exit word.
func generation(n int) string {
	return fmt.Sprintf("reverse_echo lines {\nexit =%s=\n}", strings.Repeat("x", n))
}

func expectGeneration(client *harness.Conn, n int) {
	word := "=" + strings.Repeat("x", n) + "=\n"
	client.Send(word + "not the exit word\n")
	client.Expect(word)
	client.ExpectEOF()
	client.Close()
}

// stormOn keeps new connections coming to a server that reverses lines.
func stormOn(t *testing.T, server *harness.Server) *harness.Storm {
	return harness.StartStorm(t, 8, func() error { return server.Visit("abc\n", "cba\n") })
}

// failingAtStart adds a site whose port is taken. Caddy starts its apps in random order, so ours may have started.
func failingAtStart(t *testing.T, caddyfile string) string {
	return caddyfile + fmt.Sprintf("http://:%s {\nbind 127.0.0.1\n}\n", harness.Port(harness.Listen(t, nil).Addr))
}

// The wrapper's socket is Caddy's, which opens it anew on each reload.
var ownSockets = []harness.Transport{harness.TCP, harness.TLS, harness.Unix}

func TestHundredReloadsUnderAStormLoseNoConnectionAndNoByte(t *testing.T) {
	t.Parallel()
	for _, transport := range ownSockets {
		t.Run(string(transport), func(t *testing.T) {
			t.Parallel()
			server := transport.Serve(t, harness.Mirror)
			longLived := server.Dial()
			harness.Must(t, harness.Exchange(longLived, "abc", "abc"))
			transfer := harness.StartStorm(t, 1, func() error {
				message := strings.Repeat(rand.Text(), 100)
				return harness.Exchange(longLived, message, message)
			})
			server.Reload(server.Config(generation(0)))
			storm := stormOn(t, server)

			for n := 1; n <= 100; n++ {
				transfer.Await(1)
				storm.Await(1)
				server.Reload(server.Config(generation(n)))
				expectGeneration(server.Dial(), n)
			}
			transfer.Stop()
			t.Log(storm.Stop(), "connections")
			harness.Must(t, harness.Transfer(longLived, 1<<20, 1))
		})
	}
}

func TestReloadKeepsTheListeningSocket(t *testing.T) {
	t.Parallel()
	server := harness.Serve(t, generation(0))
	expectGeneration(server.Dial(), 0)
	before := harness.ListeningSockets(t, server.Addr)

	server.Reload(harness.Appf("tcp4/localhost:%s {\n%s\n}", harness.Port(server.Addr), generation(1)))
	expectGeneration(server.Dial(), 1)
	if after := harness.ListeningSockets(t, server.Addr); len(after) != 1 || after[0] != before[0] {
		t.Errorf("the socket was %v and is now %v, so its accept queue was lost", before, after)
	}
}

func TestReloadLeavesOpenConnectionsWithTheirConfig(t *testing.T) {
	t.Parallel()
	harness.EachTransport(t, func(t *testing.T, transport harness.Transport) {
		server := transport.Serve(t, "reverse_echo lines")
		client := server.Dial()
		harness.Must(t, harness.Exchange(client, "ab\nhalf a ", "ba\n"))

		server.Reload(server.Config(harness.Mirror))
		harness.Must(t, harness.Exchange(client, "line\n", "enil a flah\n"))

		server.Reload("{\n}\n")
		harness.ExpectRefused(t, server.Addr)
		harness.Must(t, harness.Exchange(client, "cd\n", "dc\n"))

		server.Reload(server.Config(generation(1)))
		expectGeneration(server.Dial(), 1)
		harness.Must(t, harness.Exchange(client, "ef\n", "fe\n"))
	})
}

func TestReloadCommandAddsAndRemovesAddresses(t *testing.T) {
	t.Parallel()
	removed, kept, added := harness.FreeAddr(t), harness.FreeAddr(t), harness.FreeAddr(t)
	caddy := harness.Start(t, harness.Appf("%s %s {\n%s\n}", removed, kept, generation(1)))

	next := harness.Appf("%s {\n%s\n}\n%s {\n%s\n}", added, generation(2), kept, generation(3))
	_, err := caddy.Run("reload", "--config", harness.WriteFile(t, "Caddyfile", next))
	harness.Must(t, err)

	if sockets := harness.ListeningSockets(t, removed); len(sockets) > 0 {
		t.Errorf("%s is still open", removed)
	}
	expectGeneration(harness.Dial(t, added), 2)
	expectGeneration(harness.Dial(t, kept), 3)
}

func TestFailedReloadChangesNothing(t *testing.T) {
	t.Parallel()
	for _, transport := range ownSockets {
		t.Run(string(transport), func(t *testing.T) {
			t.Parallel()
			server := transport.Serve(t, generation(1))
			storm, other := stormOn(t, server), server.Config(harness.Mirror)
			taken := harness.Listen(t, nil).Addr
			for bad, reason := range map[string]string{
				server.Config("reverse_eco"):                               "reverse_echo",
				server.Config(harness.Mirror + "\nreverse_echo"):           "comes after",
				harness.WithGlobalOptions("ioloop {\n"+taken+"\n}", other): "address already in use",
				failingAtStart(t, other):                                   "address already in use",
			} {
				for range 8 {
					storm.Await(1)
					harness.ExpectError(t, server.TryReload(bad), reason)
					expectGeneration(server.Dial(), 1)
				}
			}
			storm.Stop()

			server.Reload(server.Config(generation(2)))
			expectGeneration(server.Dial(), 2)
		})
	}
}

func TestFailedConfigServesNobodyOnItsNewAddress(t *testing.T) {
	t.Parallel()
	caddy, address := harness.Start(t, "{\n}\n"), harness.FreeAddr(t)
	bad := failingAtStart(t, harness.Appf("%s {\n%s\n}", address, harness.Mirror))
	storm := harness.StartStorm(t, 4, func() error {
		conn, err := harness.Connect(address, nil)
		if err != nil {
			return nil
		}
		defer conn.Close()
		if harness.Exchange(conn, "a", "a") == nil {
			return fmt.Errorf("a config that failed to load answered on %s", address)
		}
		return nil
	})
	for range 20 {
		storm.Await(1)
		harness.ExpectError(t, caddy.TryReload(bad), "address already in use")
	}
	storm.Stop()
	harness.ExpectRefused(t, address)
}

// The kernel gives a client to the most specific socket, whichever config opened that.
func TestReloadBetweenOverlappingAddressesLosesNoConnection(t *testing.T) {
	t.Parallel()
	harness.InOwnNetwork(t, func() {
		server := harness.Serve(t, generation(0))
		on := func(host string, n int) string {
			return harness.Appf("%s:%s {\n%s\n}", host, harness.Port(server.Addr), generation(n))
		}
		storm := stormOn(t, server)
		for n := range 30 {
			storm.Await(1)
			server.Reload(on([]string{"", "127.0.0.1", "tcp4/"}[n%3], n))
			expectGeneration(server.Dial(), n)
		}
		server.Reload(on("127.0.0.1", 0))
		harness.ExpectRefused(t, "127.0.0.2:"+harness.Port(server.Addr))
	})
}

func TestFailedReloadOnANarrowerAddressTakesNoClients(t *testing.T) {
	t.Parallel()
	harness.InOwnNetwork(t, func() {
		caddy := harness.Start(t, "{\n}\n")
		for range 20 {
			address := harness.FreeAddr(t)
			caddy.Reload(harness.Appf(":%s {\n%s\n}", harness.Port(address), generation(0)))
			storm := harness.StartStorm(t, 8, func() error { return harness.Visit(address, nil, "abc\n", "cba\n") })
			storm.Await(1)
			harness.ExpectError(t, caddy.TryReload(failingAtStart(t, harness.Appf("%s {\n%s\n}", address, harness.Mirror))))
			storm.Await(8)
			storm.Stop()
		}
	})
}

func TestReloadKeepsAUnixSocketsFileAndAppliesItsPermissions(t *testing.T) {
	t.Parallel()
	address := harness.UnixAddr(t)
	path := strings.TrimPrefix(address, "unix/")
	withMode := func(mode string) string { return harness.Appf("%s%s {\nreverse_echo\n}", address, mode) }
	caddy := harness.Start(t, withMode("|0600"))
	first, err := os.Stat(path)
	harness.Must(t, err)
	expectMode := func(want fs.FileMode) {
		t.Helper()
		now, err := os.Stat(path)
		harness.Must(t, err)
		if !os.SameFile(first, now) || now.Mode().Perm() != want {
			t.Errorf("got mode %v, same file %v; want the first file with mode %v", now.Mode().Perm(), os.SameFile(first, now), want)
		}
	}

	caddy.Reload(withMode("|0660"))
	expectMode(0o660)
	for range 8 {
		harness.ExpectError(t, caddy.TryReload(failingAtStart(t, withMode("|0666"))))
		expectMode(0o660)
	}
	caddy.Reload(withMode(""))
	expectMode(0o200)
	harness.Must(t, harness.Visit(address, nil, "ab", "ba"))

	caddy.Stop()
	if _, err := os.Stat(path); err == nil {
		t.Error("the socket's file outlived Caddy")
	}
}

func TestChangingLoopsLeavesOpenConnectionsAlone(t *testing.T) {
	t.Parallel()
	address := harness.FreeAddr(t)
	withLoops := func(n int) string { return harness.Appf("loops %d\n%s {\nreverse_echo\n}", n, address) }
	caddy := harness.Start(t, withLoops(2))
	var clients []*harness.Conn
	for _, loops := range []int{5, 1, 3, 1} {
		for range 5 {
			clients = append(clients, harness.Dial(t, address))
		}
		caddy.Reload(withLoops(loops))
		for _, client := range clients {
			harness.Must(t, harness.Exchange(client, "ab", "ba"))
		}
	}
}

func TestReloadsLeaveNothingBehind(t *testing.T) {
	t.Parallel()
	harness.EachTransport(t, func(t *testing.T, transport harness.Transport) {
		server := transport.Serve(t, generation(0))
		// A large config shows in the heap if it is kept.
		const weight = 30_000
		good := server.Config(generation(weight))
		bad := harness.WithGlobalOptions("ioloop {\n"+harness.FreeAddr(t)+" "+harness.Listen(t, nil).Addr+"\n}", good)
		reload := func(times int) {
			for range times {
				harness.ExpectError(t, server.TryReload(bad), "address already in use")
				server.Reload(good)
			}
		}
		reload(3)
		descriptors, goroutines, heap := server.Descriptors(), server.Goroutines(), server.Heap()

		const reloads = 20
		reload(reloads)
		harness.Eventually(t, "the descriptors to be closed", func() bool { return server.Descriptors() <= descriptors })
		harness.Eventually(t, "the goroutines to end", func() bool { return server.Goroutines() <= goroutines })
		harness.Eventually(t, "the old configs to be freed", func() bool { return server.Heap()-heap < reloads*weight/2 })
	})
}

func TestLogsOfOldConnectionsGoToTheCurrentConfig(t *testing.T) {
	t.Parallel()
	server := harness.Serve(t, "reverse_echo")
	client := server.Dial()
	harness.Must(t, harness.Exchange(client, "ab", "ba"))
	server.Reload(harness.WithGlobalOptions("debug", server.Config(harness.Mirror)))
	client.Reset()
	server.WaitLog(`"level":"debug"`, `"cause":"reset"`)
}
