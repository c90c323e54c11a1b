package operations_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

type listedConnections struct {
	Matched     int
	Connections []struct {
		ID       uint64
		Client   string
		Upstream string
		BytesIn  int64 `json:"bytes_in"`
		BytesOut int64 `json:"bytes_out"`
	}
}

func listed(caddy *harness.Caddy, query string) (list listedConnections) {
	caddy.GetJSON("/ioloop/connections?"+query, &list)
	return list
}

// accessEntryOf waits for the access log's entry about a client.
func accessEntryOf(caddy *harness.Caddy, client *harness.Conn) harness.Entry {
	return caddy.WaitLog(`"logger":"ioloop.log.access"`, `"remote_port":`+harness.Port(client.LocalAddr().String())+",")
}

func TestAccessLogSaysWhyEachConnectionEnded(t *testing.T) {
	t.Parallel()
	upstream := harness.Listen(t, nil)
	server := harness.Serve(t, "log\nproxy "+upstream.Addr)
	for cause, end := range map[string]func(client, peer *harness.Conn){
		"done":         func(client, peer *harness.Conn) { client.HalfClose(); peer.ExpectEOF(); peer.Close() },
		"reset":        func(client, _ *harness.Conn) { client.Reset() },
		"upstream_cut": func(_, peer *harness.Conn) { peer.Reset() },
		"killed": func(client, peer *harness.Conn) {
			id := fmt.Sprint(listed(server.Caddy, "").Connections[0].ID)
			harness.ExpectLines(t, server.Operate("close", id), "^Closed connection "+id)
			client.ExpectReset()
			peer.ExpectReset()
		},
	} {
		client, peer := server.Dial(), upstream.Accept()
		client.Send("four")
		peer.Expect("four")
		peer.Send("eleven more")
		client.Expect("eleven more")
		end(client, peer)

		entry := accessEntryOf(server.Caddy, client)
		for field, want := range map[string]string{
			"cause": cause, "remote_ip": "127.0.0.1", "server": server.Addr, "upstream": upstream.Addr, "bytes_in": "4", "bytes_out": "11",
		} {
			if entry.Text(field) != want || entry.Number("duration") <= 0 {
				t.Errorf("got %v, want a duration and %s=%s", entry, field, want)
			}
		}
		server.WaitMetric(1, "closes_total", `cause="`+cause+`"`)
	}

	upstream.Close()
	server.Visit("anyone?", "no")
	server.WaitLog("ioloop.log.access", `"cause":"upstream_unavailable"`, "connection refused")
}

func accessLogTo(path string) string {
	return "log access {\ninclude ioloop.log.access\noutput file " + path + " {\nroll_disabled\n}\n}"
}

func TestAccessLogHasEachConnectionOnceByTheTimeCaddyExits(t *testing.T) {
	t.Parallel()
	harness.EachTransport(t, func(t *testing.T, transport harness.Transport) {
		path := harness.WriteFile(t, "access.log", "")
		server := transport.Serve(t, "echo")
		config := harness.WithGlobalOptions("ioloop {\ngrace_period 0\n}\n"+accessLogTo(path), server.Config("log\necho"))
		server.Reload(config)
		server.DialEcho("") // and open to the end
		const visits = 300
		for i := range visits {
			harness.Must(t, server.Visit("hi", "hi"))
			if i == visits/2 {
				server.Reload(config)
			}
		}
		server.Stop()
		log := harness.ReadFile(t, path)
		if n := strings.Count(log, "handled connection"); n != visits+1 || !strings.Contains(log, `"cause":"shutdown"`) {
			t.Errorf("the log has %d entries, want %d and a shutdown among them", n, visits+1)
		}
	})
}

// serveWithLogToPipe returns an echo server, and the reading end of its access log.
func serveWithLogToPipe(t *testing.T) (*harness.Server, *os.File) {
	path := filepath.Join(t.TempDir(), "fifo")
	harness.Must(t, syscall.Mkfifo(path, 0o600))
	reader, err := os.OpenFile(path, os.O_RDWR, 0)
	harness.Must(t, err)
	server := harness.Unix.Serve(t, "echo")
	server.Reload(harness.WithGlobalOptions(accessLogTo(path), server.Config("log\necho")))
	return server, reader
}

func TestAccessLogThatCannotBeWrittenSaysSoAndCountsItsEntries(t *testing.T) {
	t.Parallel()
	server, reader := serveWithLogToPipe(t)
	reader.Close()
	for range 3 {
		harness.Must(t, server.Visit("hi", "hi"))
	}
	server.WaitLog("the access log cannot be written", "broken pipe")
	server.WaitMetric(3, "log_dropped_total")
}

func TestStalledAccessLogDropsEntriesAndDelaysNobody(t *testing.T) {
	t.Parallel()
	server, neverRead := serveWithLogToPipe(t)
	defer neverRead.Close()

	storm := harness.StartStorm(t, 8, func() error { return server.Visit("hi", "hi") })
	storm.Await(18_000)
	storm.Stop()
	harness.Eventually(t, "drops to be counted", func() bool { return server.Metric("log_dropped_total") > 0 })
	server.WaitLog("the access log cannot keep up")
	harness.ExpectLines(t, server.Operate("status"), `^Log entries dropped: \d`)
}

func TestStatusSaysWhichUpstreamIsDownSinceWhenAndWhy(t *testing.T) {
	t.Parallel()
	good, bad := harness.Listen(t, harness.Echo), harness.Listen(t, harness.Echo)
	server := harness.Serve(t, "proxy "+good.Addr+" "+bad.Addr+" {\nhealth_interval 50ms\n}")
	stopped := time.Now()
	bad.Close()
	server.WaitMetric(0, "upstream_healthy", bad.Addr)
	server.WaitLog("upstream " + bad.Addr + " is down")

	var status struct {
		Upstreams []struct {
			Address, State, Reason string
			Since                  time.Time
		}
	}
	harness.Must(t, json.Unmarshal([]byte(server.Operate("status", "--json")), &status))
	for _, u := range status.Upstreams {
		if down := u.State == "down" && u.Since.After(stopped) && strings.Contains(u.Reason, "refused"); down != (u.Address == bad.Addr) {
			t.Errorf("got %+v, want only %s down, refusing since %v", u, bad.Addr, stopped)
		}
	}
	harness.ExpectLines(t, server.Operate("status"),
		`: 1 of 2 upstreams down: `,
		`^UPSTREAM.*\n`+bad.Addr+` +DOWN +\w+s +0 .*connection refused\n`+good.Addr+` +up `,
		`^LOOP.*\n\d+ +0 +\d+ % +[\d.]+ ms`)
}

func TestBytesOfAnOpenConnectionAreKnownWhileItMovesThem(t *testing.T) {
	t.Parallel()
	harness.EachTransport(t, func(t *testing.T, transport harness.Transport) {
		upstream := harness.Listen(t, nil)
		server := transport.Serve(t, "proxy "+upstream.Addr)
		client, peer := server.Dial(), upstream.Accept()
		const size = 8 << 20 // enough to be spliced
		go peer.Write(make([]byte, size))
		client.Receive(size)

		open := listed(server.Caddy, "").Connections[0]
		if overhead := open.BytesOut - size; overhead < 0 || overhead > size/100 || overhead > 0 && transport != harness.TLS {
			t.Errorf("got %+v, want %d bytes out", open, size)
		}
		server.WaitMetric(float64(open.BytesOut), "bytes_total", `direction="out"`)
		harness.ExpectLines(t, server.Operate("connections"), upstream.Addr+` .* 8\.0 MiB$`)

		client.Reset()
		peer.Reset()
		server.WaitMetric(0, "connections_open")
		server.WaitMetric(float64(open.BytesOut), "bytes_total", `direction="out"`)
	})
}

func TestUpstreamIsDrainedAcrossAReloadAndPutBackWithNoClientFailing(t *testing.T) {
	t.Parallel()
	a, b := harness.Listen(t, harness.Echo), harness.Listen(t, harness.Echo)
	content := "proxy " + a.Addr + " " + b.Addr + " {\nlb_policy first\n}"
	server := harness.Serve(t, content)
	old := server.DialEcho("")
	storm := harness.StartStorm(t, 4, func() error { return server.Visit("hi", "hi") })

	harness.ExpectLines(t, server.Operate("drain", a.Addr), "^"+a.Addr+" is up and draining, with ")
	harness.Eventually(t, "those dialled before the drain to end", func() bool { return listed(server.Caddy, "upstream="+a.Addr).Matched == 1 })
	server.WaitMetric(1, "upstream_connections", a.Addr)
	drainedAt := a.Accepted()
	storm.Await(50)
	server.Reload(server.Config(content))
	storm.Await(50)
	harness.ExpectLines(t, server.Operate("status"), "^"+a.Addr+" +up and draining")
	harness.Must(t, harness.Exchange(old, "still here", "still here"))
	if a.Accepted() != drainedAt {
		t.Errorf("the drained upstream got %d connections", a.Accepted()-drainedAt)
	}

	harness.ExpectLines(t, server.Operate("ready", a.Addr), "^"+a.Addr+" is up, with ")
	storm.Await(50)
	if a.Accepted() == drainedAt {
		t.Error("the upstream got no connection after ready")
	}
}

func TestMetricsSurviveReloadsThatSucceedAndThatFail(t *testing.T) {
	t.Parallel()
	server := harness.Serve(t, "echo")
	harness.Must(t, server.Visit("hi", "hi"))
	open := server.DialEcho("")
	label := `server="` + server.Addr + `"`
	expectCounts := func() {
		t.Helper()
		server.WaitMetric(2, "connections_total", label)
		server.WaitMetric(1, "connections_open", label)
		server.WaitMetric(4, "bytes_total", label, `direction="in"`)
	}
	expectCounts()
	server.Reload(harness.WithGlobalOptions("ioloop {\nloops 1\n"+harness.FreeAddr(t)+"\n}", server.Config("close")))
	expectCounts()
	harness.ExpectError(t, server.TryReload(server.Config("close\necho")))
	expectCounts()

	server.Reload("{\n}\n")
	expectCounts()
	harness.ExpectLines(t, server.Operate("status"), "^"+server.Addr+` \(removed\) +1 +2 `)
	open.Close()
	harness.Eventually(t, "the removed server to be forgotten", func() bool { return !strings.Contains(server.Get("/metrics"), label) })
}

func TestMonitoringPageHasEveryMetricAndCause(t *testing.T) {
	t.Parallel()
	service := httptest.NewServer(http.NotFoundHandler())
	service.Close()
	server := harness.TLS.Serve(t, "@look regexp ^l 1\nroute @look {\nlookup "+service.URL+"\n}\nproxy "+harness.FreeAddr(t))
	server.Visit("l", "refused")
	server.Visit("p", "refused")

	page := harness.ReadFile(t, filepath.Join(harness.Root(), "docs", "monitoring.md"))
	names := regexp.MustCompile(`(?:# TYPE caddy_ioloop_|cause=")(\w+)`).FindAllStringSubmatch(server.Get("/metrics"), -1)
	if len(names) < 30 {
		t.Fatalf("found only %q", names)
	}
	for _, name := range names {
		isOurs := !strings.HasPrefix(name[1], "test_") // those are a plugin's, which only the tests' Caddy has
		if isOurs && !strings.Contains(page, "`"+name[1]+"`") {
			t.Errorf("the page lacks %s", name[1])
		}
	}
}

func TestPurgeMakesLookupAskAgain(t *testing.T) {
	t.Parallel()
	var asked atomic.Int64
	service := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { asked.Add(1) }))
	defer service.Close()
	server := harness.Serve(t, "lookup "+service.URL+" {\ncache 1h\n}\necho")
	for range 3 {
		server.DialEcho("")
	}
	harness.ExpectLines(t, server.Operate("status"), "^"+service.Listener.Addr().String()+` +1 +2 +1 `)
	harness.ExpectLines(t, server.Operate("purge"), `^Purged 1 answer\.$`)
	if server.DialEcho(""); asked.Load() != 2 {
		t.Errorf("the service was asked %d times, want 2", asked.Load())
	}
}
