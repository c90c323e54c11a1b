package proxy_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

// letteredUpstreams greet with "a", "b", "c" and so on.
func letteredUpstreams(t *testing.T, n int) (upstreams []*harness.Upstream, addresses string) {
	for i := range n {
		upstreams = append(upstreams, harness.Listen(t, harness.Greet(string(rune('a'+i)))))
		addresses += " " + upstreams[i].Addr
	}
	return upstreams, addresses
}

// lettersOf connects n clients, which stay, and returns the greetings that they got.
func lettersOf(server *harness.Server, n int) (letters string) {
	for range n {
		letters += server.Dial().Receive(1)
	}
	return letters
}

func expectLetters(t *testing.T, server *harness.Server, want string) {
	t.Helper()
	if got := lettersOf(server, len(want)); got != want {
		t.Fatalf("the clients went to %s, want %s", got, want)
	}
}

func expectShare(t *testing.T, letters, letter string, least, most int) {
	t.Helper()
	if n := strings.Count(letters, letter); n < least || n > most {
		t.Errorf("%s got %d of %d clients, want %d to %d", letter, n, len(letters), least, most)
	}
}

func TestProxyByDefaultSpreadsClientsAtRandomByWeight(t *testing.T) {
	t.Parallel()
	u, _ := letteredUpstreams(t, 2)
	letters := lettersOf(harness.Serve(t, proxyWith(upstreamWith(u[0].Addr, "weight 4"), upstreamWith(u[1].Addr))), 400)
	expectShare(t, letters, "b", 30, 140) // six standard deviations from 80
}

func TestProxyRoundRobinTakesTurnsAmongThoseThatAnswer(t *testing.T) {
	t.Parallel()
	u, addresses := letteredUpstreams(t, 3)
	server := harness.Serve(t, "proxy"+addresses+" {\nlb_policy round_robin\nfail_duration 1h\n}")
	expectLetters(t, server, "abcabc")

	u[0].Close()
	lettersOf(server, 1)
	expectShare(t, lettersOf(server, 10), "b", 5, 5)
}

func TestProxyWeightedRoundRobinIsExactAndInterleaved(t *testing.T) {
	t.Parallel()
	u, _ := letteredUpstreams(t, 3)
	letters := lettersOf(harness.Serve(t, proxyWith("lb_policy weighted_round_robin",
		upstreamWith(u[0].Addr, "weight 30"), upstreamWith(u[1].Addr, "weight 20"), upstreamWith(u[2].Addr, "weight 10"))), 60)
	expectShare(t, letters, "a", 30, 30)
	expectShare(t, letters, "b", 20, 20)
	if strings.Contains(letters, "aaaa") {
		t.Errorf("the turns come in bursts: %s", letters)
	}
}

func TestProxyFirstFallsBackInOrder(t *testing.T) {
	t.Parallel()
	u, addresses := letteredUpstreams(t, 3)
	server := harness.Serve(t, "proxy"+addresses+" {\nlb_policy first\n}")
	expectLetters(t, server, "aaa")
	u[0].Close()
	expectLetters(t, server, "bbb")
	u[1].Close()
	expectLetters(t, server, "ccc")
}

func TestProxyLeastConnFillsTheEmptiestAndCountsThroughAReload(t *testing.T) {
	t.Parallel()
	for _, policy := range []string{"least_conn", "random_choose 3"} {
		u, addresses := letteredUpstreams(t, 3)
		server := harness.Serve(t, "proxy "+u[0].Addr)
		expectLetters(t, server, "aaaa")

		server.Reload(server.Config("proxy" + addresses + " {\nlb_policy " + policy + "\n}"))
		letters := lettersOf(server, 8)
		expectShare(t, letters, "b", 4, 4)
		expectShare(t, letters, "c", 4, 4)
	}
}

func TestProxyRandomChooseNeverTakesTheBusiest(t *testing.T) {
	t.Parallel()
	u, addresses := letteredUpstreams(t, 3)
	server := harness.Serve(t, "proxy "+u[0].Addr)
	lettersOf(server, 30)
	server.Reload(server.Config("proxy" + addresses + " {\nlb_policy random_choose\n}"))
	expectShare(t, lettersOf(server, 30), "a", 0, 0)
}

func TestProxyIPHashAgreesAcrossInstancesAndMovesOnlyALostUpstreamsClients(t *testing.T) {
	t.Parallel()
	u, addresses := letteredUpstreams(t, 3)
	lettersByIP := func(server *harness.Server) (letters string) {
		for i := range 60 {
			dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 1, byte(i+1))}}
			conn, err := dialer.Dial("tcp", server.Addr)
			harness.Must(t, err)
			letters += harness.Wrap(t, conn).Receive(1)
		}
		return letters
	}
	const policy = " {\nlb_policy ip_hash\n}"
	one := harness.Serve(t, "proxy"+addresses+policy)
	before := lettersByIP(one)
	expectShare(t, before, "a", 1, 59)
	if other := lettersByIP(harness.Serve(t, fmt.Sprint("proxy ", u[2].Addr, " ", u[0].Addr, " ", u[1].Addr, policy))); other != before {
		t.Fatalf("two instances disagree:\n%s\n%s", before, other)
	}

	u[0].Close()
	for i, letter := range []byte(lettersByIP(one)) {
		if before[i] != 'a' && letter != before[i] {
			t.Errorf("client %d moved from %c to %c", i, before[i], letter)
		}
	}
}

func TestProxyPassesOverAFullUpstreamUntilItHasRoom(t *testing.T) {
	t.Parallel()
	u, _ := letteredUpstreams(t, 2)
	server := harness.Serve(t, proxyWith("lb_policy first", "unhealthy_connection_count 2",
		upstreamWith(u[0].Addr, "max_connections 1"), upstreamWith(u[1].Addr)))
	holder := server.Dial()
	holder.Expect("a")
	expectLetters(t, server, "bb")
	expectNoUpstream(t, server, "over_limit", "max_connections")

	holder.Close()
	awaitUpstreamMetric(t, server.Caddy, "connections", u[0].Addr, "0")
	expectLetters(t, server, "a")
}

func TestProxyNeverExceedsMaxConnectionsWhileClientsQueue(t *testing.T) {
	t.Parallel()
	var inside atomic.Int32
	upstream := harness.Listen(t, func(conn net.Conn) {
		if n := inside.Add(1); n > 2 {
			t.Errorf("%d connections at once", n)
		}
		harness.Echo(conn)
		inside.Add(-1)
	})
	server := harness.Serve(t, proxyWith(upstreamWith(upstream.Addr, "max_connections 2"), "lb_try_duration 1m", "lb_try_interval 2ms"))
	harness.StartStorm(t, 8, func() error { return server.Visit("hello", "hello") }).Await(200)
}

func TestProxyTriesEachUpstreamOnceAndThenGivesUp(t *testing.T) {
	t.Parallel()
	tcp, unix := harness.FreeAddr(t), harness.UnixAddr(t)
	server := harness.Serve(t, "proxy "+tcp+" "+unix+" {\nlb_policy first\n}")
	expectNoUpstream(t, server, "upstream_unavailable", "no such file")
	expectUpstreamMetric(t, server.Caddy, "dial_errors_total", tcp, "1")
	expectUpstreamMetric(t, server.Caddy, "dial_errors_total", unix, "1")
}

func TestProxyGoesRoundAgainForTryDurationAndKeepsTheClientsBytes(t *testing.T) {
	t.Parallel()
	harness.EachTransport(t, func(t *testing.T, transport harness.Transport) {
		address := harness.FreeAddr(t)
		server := transport.Serve(t, proxyWith(upstreamWith(address), "lb_try_duration 10m", "lb_try_interval 10ms"))
		client := server.Dial()
		client.Send("patient")
		client.HalfClose()
		harness.Eventually(t, "several rounds", func() bool {
			rounds, _ := strconv.Atoi(upstreamMetric(server.Caddy, "dial_errors_total", address))
			return rounds >= 3
		})

		harness.ListenOn(t, address, nil, harness.Echo)
		client.Expect("patient")
		client.ExpectEOF()
	})
}

func TestProxyGivesUpAtTryDuration(t *testing.T) {
	t.Parallel()
	server := harness.Serve(t, proxyWith(upstreamWith(harness.FreeAddr(t)), "lb_try_duration 100ms", "lb_try_interval 1h"))
	expectNoUpstream(t, server, "connection refused")
}

func TestProxyDoesNotRetryOnceBytesHaveBeenSent(t *testing.T) {
	t.Parallel()
	first, second := harness.Listen(t, nil), harness.Listen(t, harness.Echo)
	client := harness.Serve(t, "proxy "+first.Addr+" "+second.Addr+" {\nlb_policy first\nlb_try_duration 1m\n}").Dial()
	client.Send("pay")
	taken := first.Accept()
	taken.Expect("pay")
	taken.Reset()

	if got := client.ExpectReset(); got != "" || second.Accepted() > 0 {
		t.Errorf("the client got %q, and the second upstream %d connections", got, second.Accepted())
	}
}

// cloggedAddr is of a listener whose backlog is full, so that Linux answers no SYN.
func cloggedAddr(t *testing.T) string {
	address := harness.FreeAddr(t)
	listener, err := net.Listen("tcp", address)
	harness.Must(t, err)
	t.Cleanup(func() { listener.Close() })
	raw, err := listener.(*net.TCPListener).SyscallConn()
	harness.Must(t, err)
	harness.Must(t, raw.Control(func(fd uintptr) { harness.Must(t, syscall.Listen(int(fd), 0)) }))
	harness.Dial(t, address)
	return address
}

func TestProxyMovesOnAtDialTimeout(t *testing.T) {
	t.Parallel()
	_, working := letteredUpstreams(t, 1)
	clogged := cloggedAddr(t)
	server := harness.Serve(t, "proxy "+clogged+working+" {\nlb_policy first\ndial_timeout 1s\n}")
	expectLetters(t, server, "a")
	server.WaitLog("upstream "+clogged+" is failing", "timeout")
}

func TestASlowUpstreamDelaysNoOtherClientOfItsLoop(t *testing.T) {
	t.Parallel()
	slow, quick, clogged := harness.FreeAddr(t), harness.FreeAddr(t), cloggedAddr(t)
	caddy := harness.Start(t, harness.Appf("loops 1\n%s {\nproxy %s {\ndial_timeout 1h\n}\n}\n%s {\nproxy %s\n}",
		slow, clogged, quick, harness.Listen(t, harness.Echo).Addr))
	waiting := harness.Dial(t, slow)
	awaitUpstreamMetric(t, caddy, "connections", clogged, "1")
	harness.Must(t, harness.Visit(quick, nil, "hello", "hello"))

	waiting.Reset()
	awaitUpstreamMetric(t, caddy, "connections", clogged, "0")
}

func TestNoNewClientFailsWhenOneOfThreeUpstreamsIsKilled(t *testing.T) {
	t.Parallel()
	harness.EachTransport(t, func(t *testing.T, transport harness.Transport) {
		var processes [3]*harness.Server
		content := "proxy"
		for i := range processes {
			processes[i] = harness.Serve(t, "echo")
			content += " " + processes[i].Addr
		}
		victim := processes[0]
		server := transport.Serve(t, "proxy "+victim.Addr)
		relayed := server.Dial()
		harness.Must(t, harness.Exchange(relayed, "hello", "hello"))
		server.Reload(server.Config(content))

		var dying, dead atomic.Bool
		storm := harness.StartStorm(t, 8, func() error {
			afterExit := dead.Load()
			if err := server.Visit("hello", "hello"); afterExit || !dying.Load() {
				return err
			}
			return nil // it may have been relayed to the victim
		})
		storm.Await(100)
		dying.Store(true)
		victim.Signal(syscall.SIGKILL)
		harness.Eventually(t, "the upstream to exit", victim.Exited)
		dead.Store(true)
		storm.Await(400)

		relayed.ExpectClosed()
		server.WaitLog("upstream " + victim.Addr + " is failing")

		// That one may have been found out by a client that was excused. The next dies with no client about.
		storm.Stop()
		processes[1].Signal(syscall.SIGKILL)
		harness.Eventually(t, "the second upstream to exit", processes[1].Exited)
		harness.Eventually(t, "a client to find it dead", func() bool {
			harness.Must(t, server.Visit("hello", "hello"))
			return len(server.Logs("upstream "+processes[1].Addr+" is failing")) > 0
		})
	})
}

func TestReloadsUnderAStormCostAProxyNoClientAndNoCount(t *testing.T) {
	t.Parallel()
	for _, transport := range []harness.Transport{harness.TCP, harness.TLS, harness.Unix} { // Caddy reopens a wrapper's socket
		t.Run(string(transport), func(t *testing.T) {
			upstream := harness.Listen(t, func(conn net.Conn) {
				line, _ := bufio.NewReader(conn).ReadString('\n')
				io.WriteString(conn, line)
			})
			server := transport.Serve(t, "proxy "+upstream.Addr)
			storm := harness.StartStorm(t, 16, func() error { return server.Visit("hello\n", "hello\n") })
			for range 25 {
				storm.Await(20)
				server.Reload(server.Config("proxy " + upstream.Addr))
			}
			visits := storm.Stop()

			expectUpstreamMetric(t, server.Caddy, "dial_duration_seconds_count", upstream.Addr, strconv.Itoa(visits))
			awaitUpstreamMetric(t, server.Caddy, "connections", upstream.Addr, "0")
		})
	}
}
