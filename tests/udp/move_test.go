//go:build linux

package udp_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/quic-go/quic-go"

	"github.com/caddy-ioloop/ioloop/internal/firstbytes"
	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

// steadily returns a visit that asks on the next of some sessions, and wants the answer that it had at first, with no retry.
func steadily(clients []*harness.UDP, question string) func() error {
	type session struct {
		*harness.UDP
		answer string
	}
	free := make(chan session, len(clients))
	for _, client := range clients {
		free <- session{client, client.Ask(question)}
	}
	return func() error {
		s := <-free
		defer func() { free <- s }()
		if _, err := s.Write([]byte(question)); err != nil {
			return err
		}
		if answer, _, err := s.Within(harness.Patience); answer != s.answer {
			return fmt.Errorf("a session whose answer was %q got %q, %v", s.answer, answer, fmt.Sprint(err))
		}
		return nil
	}
}

func dialMany(t *testing.T, address string, n int) (clients []*harness.UDP) {
	for range n {
		clients = append(clients, harness.DialUDP(t, address))
	}
	return clients
}

func TestUpgradesKeepEachSessionsUpstreamPortAndDatagrams(t *testing.T) {
	t.Parallel()
	const sessions = 600
	a, b, address := tellSource(t, "a"), tellSource(t, "b"), "udp/"+harness.FreeAddr(t)
	caddy := harness.StartUpgradable(t, harness.Appf("loops 2\n%s {\nlog\nmax_connections %d\nmax_connections_per_ip %[2]d\nproxy %s %s\n}", address, sessions, a.Addr, b.Addr), nil)
	clients := dialMany(t, address, sessions)
	visit := steadily(clients, "where")
	storm := harness.StartStorm(t, 8, visit)
	for range 3 {
		caddy.AwaitRetired(caddy.Upgrade([]*harness.Storm{storm}))
	}
	storm.Stop()
	for range sessions {
		harness.Must(t, visit())
	}
	expectEqual(t, "the number of sessions ever", caddy.Metric("connections_total"), sessions)
	caddy.WaitMetric(sessions, "connections_open")
	caddy.WaitMetric(sessions, "upstream_connections")
	expectEqual(t, "the bytes from clients", caddy.Metric("bytes_total", `direction="in"`), float64(len("where"))*float64(a.Received.Load()+b.Received.Load()))

	establish(clients...)
	harness.DialUDP(t, address).Send("over the limit")
	caddy.WaitMetric(1, dropped, `reason="over_limit"`)
	caddy.Operate("ban", "127.0.0.1")
	harness.Eventually(t, "an entry for each session", func() bool { return len(caddy.Logs("handled connection", "banned", `"route":"default"`)) == sessions })
	expectEqual(t, "the number of entries", len(caddy.Logs("handled connection")), sessions+1)
}

func TestUpstreamsCountNeverMissesASessionThatIsMoving(t *testing.T) {
	t.Parallel()
	const sessions = 600
	address := "udp/" + harness.FreeAddr(t)
	caddy := harness.StartUpgradable(t, harness.Appf("loops 1\n%s {\nproxy %s\n}", address, tellSource(t, "a").Addr), nil)
	for _, client := range dialMany(t, address, sessions) {
		client.Ask("where")
	}
	for range 3 {
		upgraded := make(chan error, 1)
		go func() { upgraded <- caddy.TryUpgrade(nil) }()
		for len(upgraded) == 0 {
			status, answer := caddy.Admin(http.MethodGet, "/ioloop/upstreams", "")
			if status == http.StatusConflict { // from the old process, as it gave way
				continue
			}
			var upstreams []struct{ Connections int }
			harness.Must(t, json.Unmarshal([]byte(answer), &upstreams))
			if len(upstreams) == 0 || upstreams[0].Connections < sessions {
				t.Fatalf("got %s, which could end a drain --wait; want %d connections", answer, sessions)
			}
		}
		harness.Must(t, <-upgraded)
	}
}

func TestASessionTakesItsHandlersStateThroughAnUpgrade(t *testing.T) {
	t.Parallel()
	one, other, removed := harness.ListenUDP(t, ""), harness.ListenUDP(t, ""), harness.EchoUDP(t, "", "removed:")
	var addresses []any
	for range 7 {
		addresses = append(addresses, "udp/"+harness.FreeAddr(t))
	}
	config := func(last string) string {
		return harness.Appf(`
			%[1]s {
				`+takeFirstHeader+`proxy %[8]s {
					proxy_protocol v2
				}
			}
			%[2]s {
				throttle {
					read_bytes_per_second 0.01
					read_burst_size 10
				}
				limit {
					max_connections 1
				}
				proxy %[9]s
			}
			%[3]s {
				proxy %[10]s %[11]s {
					lb_policy round_robin
					requests 2
				}
			}
			%[4]s {
				proxy %[10]s {
					responses 1
					dial_timeout 1h
				}
			}
			%[5]s {
				echo
			}
			%[6]s {
				proxy %[12]s
			}
			%[7]s {
				`+takeHeaders+`proxy %[8]s {
					proxy_protocol v2
				}
			}`, append(addresses, tellClient(t).Addr, harness.EchoUDP(t, "", "").Addr, one.Addr, other.Addr, last)...)
	}
	first := config(removed.Addr)
	caddy := harness.StartUpgradable(t, first, nil)
	dial := func(i int) *harness.UDP { return harness.DialUDP(t, addresses[i].(string)) }
	balancer, throttled, spread, query, echoed, stayer := dial(0), dial(1), dial(2), dial(3), dial(4), dial(5)
	naming := dial(6)
	naming.Ask(headerOf(t, "203.0.113.1:1") + "x")
	stayer.Ask("x")
	caddy.Reload(strings.Replace(first, removed.Addr, harness.FreeAddr(t), 1))
	balancer.Ask(headerOf(t, "203.0.113.1:1") + "x")
	throttled.Ask("x")
	spread.Send("1", "2", "3")
	toOne, toOther := one.Expect("1", "2"), other.Expect("3")
	query.Send("query")
	asker := one.Expect("query")
	echoed.Ask("x")

	caddy.AwaitRetired(caddy.Upgrade(nil))

	expectEqual(t, "the answer to a datagram with no header", balancer.Ask("y"), "203.0.113.1:1 y")
	another := headerOf(t, "203.0.113.2:2") + "z"
	expectEqual(t, "the answer to a datagram that looks like a header", balancer.Ask(another), "203.0.113.1:1 "+another)
	expectEqual(t, "the answer to a balancer that names each client", naming.Ask(another), "203.0.113.2:2 z")
	expectEqual(t, "the answer to its earlier client", naming.Ask(headerOf(t, "203.0.113.1:1")+"y"), "203.0.113.1:1 y")
	throttled.Send("123456789", "too many", "1")
	throttled.Expect("123456789", "1")
	dial(1).Send("over the route's limit")
	caddy.WaitMetric(1, "closes_total", `cause="over_limit"`)
	spread.Send("4", "5", "6", "7")
	expectEqual(t, "the sources", [2]netip.AddrPort{one.Expect("5", "6"), other.Expect("4", "7")}, [2]netip.AddrPort{toOne, toOther})
	one.SendTo(asker, "answer")
	query.Expect("answer")
	caddy.WaitMetric(1, "closes_total", `cause="done"`)
	expectEqual(t, "the answer of a handler whose sessions start again", echoed.Ask("y"), "y")
	expectEqual(t, "the answer of an upstream that a reload had removed", stayer.Ask("y"), "removed:y")
}

func TestASessionKeepsItsPlaceholdersThroughUpgrades(t *testing.T) {
	t.Parallel()
	one, other, address := harness.ListenUDP(t, ""), harness.ListenUDP(t, ""), "udp/"+harness.FreeAddr(t)
	caddy := harness.StartUpgradable(t, harness.Appf(`%s {
		log
		log_append who {l4.vars.tenant}/{l4.regexp.1}
		@local vars_regexp {l4.conn.remote_ip} ^(\d+)
		route @local {
			vars tenant acme
			proxy %s %s {
				lb_policy first
				requests 1
				proxy_protocol v2
				proxy_protocol_tlv 0xE0 {l4.vars.tenant}
			}
		}
	}`, address, one.Addr, other.Addr), nil)
	client := harness.DialUDP(t, address)
	client.Send("hello")
	one.Receive()
	for range 2 {
		caddy.AwaitRetired(caddy.Upgrade(nil))
	}

	caddy.Operate("drain", one.Addr)
	client.Send("more")
	if datagram, _ := other.Receive(); !strings.HasSuffix(datagram, "\xE0\x00\x04acme"+"more") {
		t.Errorf("the next upstream got %q, which lacks the variable's TLV", datagram)
	}
	caddy.Operate("ban", "127.0.0.1")
	caddy.WaitLog("handled connection", "banned")
	expectEqual(t, "the number of entries with the values", len(caddy.Logs("handled connection", `"who":"acme/127"`)), 1)
}

func TestAMovedSessionStillFollowsItsPool(t *testing.T) {
	t.Parallel()
	var broken atomic.Bool
	primary := harness.AnswerUDP(t, "", func(datagram string, _ netip.AddrPort) string {
		if broken.Load() {
			return "broken"
		}
		return "primary:" + datagram
	})
	address := "udp/" + harness.FreeAddr(t)
	caddy := harness.StartUpgradable(t, harness.Appf("pool p %s %s {\nsticky\nlb_policy first\nhealth_interval 50ms\nhealth_timeout 2s\nhealth_send ping\nhealth_expect ping\nclose_if_unhealthy\n}\n%s {\nproxy pool p\n}",
		primary.Addr, harness.EchoUDP(t, "", "standby:").Addr, address), nil)
	client := harness.DialUDP(t, address)
	expectEqual(t, "the answer", client.Ask("x"), "primary:x")
	caddy.AwaitRetired(caddy.Upgrade(nil))

	caddy.Operate("drain", primary.Addr)
	expectEqual(t, "the answer to a sticky client with a session open", harness.DialUDP(t, address).Ask("y"), "primary:y")
	broken.Store(true)
	caddy.WaitMetric(2, "closes_total", `cause="upstream_down"`)
	expectEqual(t, "the answer", client.Ask("z"), "standby:z")
}

func TestHTTP3ConnectionsOfOnePortGoOnThroughAnUpgradeAndANewPort(t *testing.T) {
	t.Parallel()
	ca, address, routes := harness.NewCA(t), "udp/"+harness.FreeAddr(t), harness.Patient
	for _, name := range []string{"a.test", "b.test"} {
		routes += routeTo(name, "quic sni "+name, serveHTTP3(t, ca, name, false), serveHTTP3(t, ca, name, false))
	}
	scripted := harness.ListenUDP(t, "")
	caddy := harness.StartUpgradable(t, harness.Appf("%s {\n%s%s}", address, routes, routeTo("c", "quic sni c.test", scripted.Addr)), nil)
	port := newClientPort(t)
	fetchA, fetchB := dialHTTP3(t, port, address, ca.Client("a.test"), quic.Version1), dialHTTP3(t, port, address, ca.Client("b.test"), quic.Version2)
	c := shake(harness.DialUDP(t, address), scripted, 1, "c.test")

	upgraded := make(chan error, 1)
	go func() { upgraded <- caddy.TryUpgrade(nil) }()
	for len(upgraded) == 0 {
		fetchA()
		fetchB()
	}
	harness.Must(t, <-upgraded)
	fetchA()
	fetchB()
	c.ping(t)
	expectEqual(t, "the number of sessions ever", caddy.Metric("connections_total"), 3)

	moved := firstbytes.Short(c.id, "from a new port")
	harness.DialUDP(t, address).Send(moved)
	scripted.Expect(moved)
}

func TestSessionsMoveBehindThePacketWrapperAndOnInheritedSockets(t *testing.T) {
	t.Parallel()
	upstream, shared, inherited := tellSource(t, "a"), harness.FreeAddr(t), harness.FreeAddr(t)
	cert := harness.NewCA(t).Issue("site.test")
	caddy := harness.StartUpgradable(t, fmt.Sprintf(`{
		auto_https disable_redirects
		servers {
			packet_conn_wrappers {
				ioloop {
					%s
				}
			}
		}
		ioloop {
			fdgram/4 {
				proxy %s
			}
		}
	}
	https://site.test:%s {
		bind 127.0.0.1
		tls %s %s
	}
	`, routeTo("tunnel", "wireguard", upstream.Addr), upstream.Addr, harness.Port(shared), cert.CertFile, cert.KeyFile), harness.PassSockets(t, inherited))
	visit := steadily(append(dialMany(t, shared, 20), dialMany(t, inherited, 20)...), firstbytes.WireGuard(1, 148))
	storm := harness.StartStorm(t, 8, visit)
	for range 2 {
		caddy.AwaitRetired(caddy.Upgrade([]*harness.Storm{storm}))
	}
	storm.Await(40)
	storm.Stop()
}

// BenchmarkUpgradeWithManySessions reports how long the command takes, and the longest wait of a datagram. A lost one fails it.
// It has 10,000 sessions if the process may have 25,000 descriptors, and otherwise as many as are sure to stay.
func BenchmarkUpgradeWithManySessions(b *testing.B) {
	const senders = 8
	var descriptors syscall.Rlimit
	harness.Must(b, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &descriptors))
	sessions := min(10_000, descriptors.Cur/5*2)
	upstream := harness.AnswerUDP(b, "", func(_ string, from netip.AddrPort) string { return from.String() })
	address := "udp/" + harness.FreeAddr(b)
	caddy := harness.StartUpgradable(b, harness.Appf("%s {\nproxy %s\n}", address, upstream.Addr), nil)
	var clients []*harness.UDP
	for range sessions {
		clients = append(clients, harness.DialUDP(b, address))
	}
	visit := steadily(clients, "where")
	var (
		longest atomic.Int64
		stopped atomic.Bool
	)
	failures := make(chan error, senders)
	for range senders {
		go func() {
			var err error
			for ; err == nil && !stopped.Load(); time.Sleep(2 * time.Millisecond) {
				began := time.Now()
				err = visit()
				longest.Store(max(longest.Load(), int64(time.Since(began))))
			}
			failures <- err
		}()
	}
	for b.Loop() {
		old := caddy.Upgrade(nil)
		b.StopTimer()
		caddy.AwaitRetired(old)
		b.StartTimer()
	}
	stopped.Store(true)
	for range senders {
		harness.Must(b, <-failures)
	}
	for range sessions {
		harness.Must(b, visit())
	}
	b.ReportMetric(float64(sessions), "sessions")
	b.ReportMetric(float64(longest.Load())/1e6, "ms-longest-wait")
}

func TestAMovedSessionMakesRoomAtItsRoutesLimit(t *testing.T) {
	t.Parallel()
	address, upstream := "udp/"+harness.FreeAddr(t), harness.EchoUDP(t, "", "")
	config := harness.Appf("%s {\nidle_timeout 1h\nlimit {\nmax_connections_per_ip 1\n}\nproxy %s\n}", address, upstream.Addr)
	caddy := harness.StartUpgradable(t, config, nil)
	harness.DialUDP(t, address).Ask("before")
	caddy.AwaitRetired(caddy.Upgrade(nil))
	harness.DialUDP(t, address).AskUntil("after", "after")
}
