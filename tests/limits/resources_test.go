package limits_test

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func TestIdleConnectionsNeedNoGoroutineAndUnderAKilobyte(t *testing.T) {
	t.Parallel()
	server := harness.Serve(t, "reverse_echo")
	connect := func(n int) {
		for range n {
			harness.Must(t, harness.Exchange(server.Dial(), "ab", "ba"))
		}
	}
	memory := server.RSS
	if harness.HasRaceDetector(t) {
		memory = server.Heap
	}
	connect(10)
	goroutines, before := server.Goroutines(), memory()

	const connections = 9000
	connect(connections)
	each := (memory() - before) / connections
	t.Log(each, "bytes a connection")
	if each >= 1000 {
		t.Error("want under 1000")
	}
	harness.Eventually(t, "no more goroutines than before", func() bool { return server.Goroutines() <= goroutines })
	server.ExpectIdle()
}

func TestSteadyEchoAllocatesNothing(t *testing.T) {
	t.Parallel()
	if harness.HasRaceDetector(t) {
		t.Skip("the race detector makes sync.Pool drop its items; make test-interop runs this without it")
	}
	for mode, answer := range map[string]string{"bytes": "\ncba", "lines": "cba\n", "tornado": `b'abc\n'` + "\ncba"} {
		t.Run(mode, func(t *testing.T) {
			server := harness.Serve(t, "reverse_echo "+mode)
			client := server.Dial()
			allocations := func(roundTrips int) int {
				before := server.MemStats().Mallocs
				for range roundTrips {
					harness.Must(t, harness.Exchange(client, "abc\n", answer))
				}
				return int(server.MemStats().Mallocs - before)
			}
			allocations(100)
			const roundTrips = 10_000
			// Asking allocates, and not always the same.
			if got := allocations(roundTrips) - allocations(0); got > roundTrips/50 {
				t.Errorf("%d allocations in %d round trips", got, roundTrips)
			}
		})
	}
}

func TestClientThatNeverReadsCostsLittleMemoryAndNoCPU(t *testing.T) {
	t.Parallel()
	harness.EachTransport(t, func(t *testing.T, transport harness.Transport) {
		server := transport.Serve(t, "reverse_echo lines")
		before := server.Heap()
		server.Dial().Flood("a line\n", 256<<20)

		server.ExpectIdle()
		if grown := server.Heap() - before; grown > 3<<20 {
			t.Errorf("the heap grew by %d bytes", grown)
		}
		harness.Must(t, server.Visit("ab\n", "ba\n"))
	})
}

func TestNothingOutlivesItsClient(t *testing.T) {
	t.Parallel()
	harness.EachTransport(t, func(t *testing.T, transport harness.Transport) {
		server := transport.Serve(t, "idle_timeout 1h\nreverse_echo lines")
		harness.Must(t, server.Visit("ab\n", "ba\n"))
		goroutines, descriptors := server.Goroutines(), server.Descriptors()

		for _, leave := range []func(*harness.Conn){
			func(c *harness.Conn) { c.Close() },
			func(c *harness.Conn) { c.Reset() },
			func(c *harness.Conn) { c.HalfClose() },
			func(c *harness.Conn) { c.Send("half a line"); c.Close() },
			func(c *harness.Conn) { c.Send("unread\n"); c.Reset() },
			func(c *harness.Conn) { c.Send("exit\n"); c.Expect("tixe\n") },
		} {
			for range 10 {
				leave(server.Dial())
			}
		}
		full := server.Dial()
		full.Flood("a line\n", 256<<20)
		full.Reset()

		harness.Eventually(t, "the descriptors to be closed", func() bool { return server.Descriptors() <= descriptors })
		harness.Eventually(t, "the goroutines to end", func() bool { return server.Goroutines() <= goroutines })
		server.ExpectIdle()
	})
}

func TestListenerWaitsQuietlyForDescriptorsAndRecovers(t *testing.T) {
	t.Parallel()
	server := harness.Serve(t, "reverse_echo")
	established := server.Dial()
	harness.Must(t, harness.Exchange(established, "ab", "ba"))
	server.LimitDescriptors(server.Descriptors() + 5)

	var waiting []*harness.Conn
	for range 40 {
		waiting = append(waiting, server.Dial())
	}
	server.WaitLog("too many open files")
	server.ExpectIdle()
	harness.Must(t, harness.Exchange(established, "cd", "dc"))

	// No new connection comes to announce those in the backlog.
	for _, client := range waiting {
		harness.Must(t, harness.Exchange(client, "ef", "fe"))
		client.Close()
	}
}

func TestRepeatedErrorDoesNotFloodTheLog(t *testing.T) {
	t.Parallel()
	server := harness.Serve(t, "proxy_protocol\necho")
	const clients = 500
	for range clients {
		client := server.Dial()
		client.Send("this is no PROXY header\n")
		client.ExpectClosed()
		client.Close()
	}
	server.Stop()
	if entries := len(server.Logs("got no valid header")); entries == 0 || entries > clients/5 {
		t.Errorf("%d bad clients made %d log entries, want a few", clients, entries)
	}
}

func TestStalledLogDelaysNoConnection(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "log")
	harness.Must(t, syscall.Mkfifo(path, 0o600))
	pipe, err := os.OpenFile(path, os.O_RDWR, 0)
	harness.Must(t, err)
	defer pipe.Close()

	address := harness.FreeAddr(t)
	harness.Start(t, harness.WithGlobalOptions(
		"log stalled {\ninclude ioloop\nlevel debug\noutput file "+path+" {\nroll_disabled\n}\n}",
		harness.Appf("loops 1\n%s {\nreverse_echo\n}", address)))
	pipe.SetWriteDeadline(time.Now().Add(200 * time.Millisecond))
	if _, err := pipe.Write(make([]byte, 8<<20)); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("the pipe did not fill: %v", err)
	}

	for range 50 {
		harness.Must(t, harness.Visit(address, nil, "ab", "ba"))
	}
	pipe.SetReadDeadline(time.Now().Add(harness.Patience))
	for b := []byte{0}; b[0] == 0; { // The entries were waiting behind the filler.
		_, err := pipe.Read(b)
		harness.Must(t, err)
	}
}

func TestIdleTimeoutResetsASilentConnection(t *testing.T) {
	t.Parallel()
	harness.EachTransport(t, func(t *testing.T, transport harness.Transport) {
		server := transport.Serve(t, "idle_timeout 2s\nreverse_echo")
		silent, talking := server.Dial(), server.Dial()
		for range 30 {
			harness.Must(t, harness.Exchange(talking, "ab", "ba"))
			talking.ExpectSilence(100 * time.Millisecond)
		}
		silent.ExpectReset()
		talking.ExpectReset()
	})
}
