//go:build linux

package explain_test

import (
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func TestTraceShowsEachStepAsItHappensAndEndsAtItsLimit(t *testing.T) {
	t.Parallel()
	harness.NeedTestModules(t)
	dead, upstream := harness.FreeAddr(t), harness.Listen(t, harness.Echo)
	server := harness.Serve(t, harness.Patient+"@ssh ssh\n@mine test_prefix hello\nroute @ssh {\nclose\n}\n"+
		"route @ssh @mine {\ntest_upper\nproxy "+dead+" "+upstream.Addr+" {\nlb_policy first\n}\n}")
	w := watch(t, server.Caddy, "--limit", "1")
	client := server.Dial()
	expectInOrder(t, w.readUntil("waits"), "tcp "+client.LocalAddr().String()+" to "+server.Addr, "route ssh: ssh waits for input")
	client.Dribble("hello")
	client.Expect("HELLO")
	client.Close()
	output := w.finish()
	expectInOrder(t, output, "route ssh: ssh says no", "route ssh+mine: ssh says no", "route ssh+mine: taken",
		"handler test_upper", "handler proxy", dead, "refused", upstream.Addr, "closed: done, 5 bytes in, 5 out")
	if strings.Count(output, "test_prefix waits") > 1 {
		t.Errorf("a line is repeated for each byte:\n%s", output)
	}
}

func TestTraceChoosesClientsByWhatIsLearnedLaterAndEscapesTheirText(t *testing.T) {
	t.Parallel()
	address, other := harness.FreeAddr(t), harness.FreeAddr(t)
	caddy := harness.Start(t, harness.Appf("%s {\nname front\nroute {\nproxy_protocol\n}\n@a tls sni a.test\nroute @a {\nclose\n}\n}\n%s {\nclose\n}", address, other))
	byAddress := watch(t, caddy, "--client", "192.0.2.0/24", "--limit", "1")
	byName := watch(t, caddy, "--server-name", "A.test", "--limit", "1")
	byServer := watch(t, caddy, "--server", "front", "--limit", "3", "--json")

	harness.Dial(t, other).ExpectClosed()
	for _, client := range [][2]string{{"198.51.100.1", "b\x1b[2J.test"}, {"192.0.2.7", "c.test"}, {"198.51.100.2", "a.test"}} {
		conn := harness.Dial(t, address)
		conn.Send(harness.ProxyHeaderFrom(client[0]))
		tls.Client(conn, &tls.Config{ServerName: client[1]}).Handshake()
		conn.Close()
	}
	for w, want := range map[*watcher][]string{
		byAddress: {"server front", "handler proxy_protocol", "the real client is 192.0.2.7", "closed: no_route"},
		byName:    {"server front", "198.51.100.2", "server name a.test", "handler close", "closed: refused"},
	} {
		output := w.finish()
		expectInOrder(t, output, want...)
		if strings.Contains(output, "198.51.100.1") || strings.Contains(output, other) {
			t.Errorf("it has another client:\n%s", output)
		}
	}
	output := byServer.finish()
	expectInOrder(t, output, `{"id":`, `server name b\\x1b[2j.test`, `{"end":"limit"}`)
	if strings.Contains(output, other) {
		t.Errorf("it has another server's client:\n%s", output)
	}
}

func TestTraceShowsSessionsAndPeersThatAreRefusedOnArrival(t *testing.T) {
	t.Parallel()
	address := harness.FreeAddr(t)
	caddy := harness.Start(t, harness.Appf("%s udp/%[1]s {\necho\n}", address))
	w := watch(t, caddy)
	harness.DialUDP(t, address).AskUntil("a", "a")
	expectInOrder(t, w.readUntil("handler"), "udp 127.0.0.1:", "route default: taken", "handler echo")
	caddy.Operate("ban", "127.0.0.1")
	harness.Visit(address, nil, "a", "a")
	expectInOrder(t, w.readUntil("refused on arrival"), "refused on arrival", "banned")
}

func TestTraceSaysWhichLimitRefusedAPeerOnArrival(t *testing.T) {
	t.Parallel()
	server := harness.Serve(t, "max_connection_rate_per_ip 1/h\nban_for 1h\necho")
	harness.Must(t, server.Visit("a", "a"))
	w := watch(t, server.Caddy)
	server.Visit("a", "a")
	expectInOrder(t, w.readUntil("refused on arrival"), "over_limit: the client is banned, by ban_for")
}

func TestAWatcherThatStopsReadingLosesLinesIsToldSoAndDelaysNobody(t *testing.T) {
	t.Parallel()
	var routes strings.Builder
	for i := range 500 {
		fmt.Fprintf(&routes, "@%s%d remote_ip 192.0.%d.%d\nroute @%[1]s%[2]d {\nclose\n}\n", strings.Repeat("r", 200), i, i/256, i%256)
	}
	server := harness.Serve(t, routes.String()+"echo")
	w := watch(t, server.Caddy)
	for range 60 { // 7 MB, which is more than the queue, the socket and the pipe hold
		harness.Must(t, server.Visit("a", "a"))
	}
	server.Reload(server.Config("echo"))
	harness.Must(t, server.Visit("a", "a"))
	harness.ExpectLines(t, w.readUntil("Lost"), `^Lost [\d,]+ lines`)

	server.Stop()
	if logged := server.Logs("admin", "timeout"); len(logged) > 0 {
		t.Errorf("Caddy waited for the watcher: %v", logged)
	}
	w.readUntil("\x00")
	if said, _ := io.ReadAll(w.stderr); !strings.Contains(string(said), "Caddy has stopped") || w.cmd.Wait() == nil {
		t.Errorf("at Caddy's exit it said %q", said)
	}
}

func TestTraceEndsWhenAnUpgradeReplacesItsProcess(t *testing.T) {
	t.Parallel()
	address := harness.FreeAddr(t)
	caddy := harness.StartUpgradable(t, harness.Appf("%s {\necho\n}", address), nil)
	keepsOldProcess := harness.Dial(t, address)
	keepsOldProcess.Send("a")
	keepsOldProcess.Expect("a")
	w := watch(t, caddy.Caddy)
	caddy.Upgrade(nil)
	w.readUntil("\x00")
	if said, _ := io.ReadAll(w.stderr); !strings.Contains(string(said), "upgrade") {
		t.Errorf("it said %q", said)
	}
}

func TestTraceRefusesABadQuery(t *testing.T) {
	t.Parallel()
	server := harness.Serve(t, "echo")
	for _, query := range []string{"client=nobody", "limit=-1", "upstream=a:1", "server=a&server=b", "client={env.HOME}"} {
		if status, answer := server.Admin(http.MethodGet, "/ioloop/trace?"+query, ""); status != http.StatusBadRequest {
			t.Errorf("%s: got %d %s", query, status, answer)
		}
	}
}

// An empty trace would be taken to mean that no client comes.
func TestTraceRefusesAServerThatIsNotThere(t *testing.T) {
	t.Parallel()
	server := harness.Serve(t, "name postgres\necho")
	_, err := server.Run("ioloop", "trace", "--server", "postgre")
	harness.ExpectError(t, err, `there is no server "postgre"`, "did you mean postgres")
	watch(t, server.Caddy, "--server", server.Addr)
}

func BenchmarkConnectionBesideATrace(b *testing.B) {
	routes := "@ssh ssh\nroute @ssh {\nclose\n}\nproxy " + harness.Listen(b, harness.Echo).Addr
	for name, flags := range map[string][]string{"unwatched": nil, "another-client": {"--client", "192.0.2.1"}, "watched": {"--json"}} {
		b.Run(name, func(b *testing.B) {
			server := harness.Serve(b, routes)
			if flags != nil {
				go io.Copy(io.Discard, watch(b, server.Caddy, flags...).out)
			}
			allocations, cpu := server.MemStats().Mallocs, server.CPU()
			for b.Loop() {
				harness.Must(b, server.Visit("a", "a"))
			}
			b.ReportMetric(float64((server.CPU()-cpu).Microseconds())/float64(b.N), "caddy-µs/op")
			b.ReportMetric(float64(server.MemStats().Mallocs-allocations)/float64(b.N), "caddy-allocs/op")
		})
	}
}
