//go:build linux

package proxy_test

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"net"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

// severalReviews is long enough for a proxy that was going to make a connection to have made it.
const severalReviews = 600 * time.Millisecond

// A quietUpstream never speaks first. It answers a line with its name and the connection's number, and then echoes.
type quietUpstream struct {
	*harness.Upstream
	t      *testing.T
	made   atomic.Int64
	unused sync.Map // of net.Conn, from the end of any handshake until the first line
}

func listenQuietly(t *testing.T, name string) *quietUpstream {
	return listenQuietlyOn(t, name, harness.FreeAddr(t), nil)
}

func listenQuietlyOn(t *testing.T, name, address string, config *tls.Config) *quietUpstream {
	u := &quietUpstream{t: t}
	u.Upstream = harness.ListenOn(t, address, config, func(conn net.Conn) {
		if secure, ok := conn.(*tls.Conn); ok && secure.Handshake() != nil {
			return
		}
		number := u.made.Add(1)
		u.unused.Store(conn, nil)
		_, err := bufio.NewReader(conn).ReadString('\n')
		u.unused.Delete(conn)
		if err == nil {
			harness.Greet(fmt.Sprintln(name, number))(conn)
		}
	})
	return u
}

func (u *quietUpstream) waiting() (conns []net.Conn) {
	for conn := range u.unused.Range {
		conns = append(conns, conn.(net.Conn))
	}
	return conns
}

func (u *quietUpstream) awaitReady(n int) {
	u.t.Helper()
	harness.Eventually(u.t, fmt.Sprint(n, " unused connections at ", u.Addr), func() bool { return len(u.waiting()) == n })
}

// expectMadeInAll expects no connection beyond the first n of any of the upstreams, for a while.
func expectMadeInAll(n int, upstreams ...*quietUpstream) {
	time.Sleep(severalReviews)
	for _, u := range upstreams {
		if got := u.Accepted(); got != n {
			u.t.Helper()
			u.t.Fatalf("%s has had %d connections, want %d", u.Addr, got, n)
		}
	}
}

func askUpstream(t *testing.T, client *harness.Conn) (name string, number int64) {
	t.Helper()
	client.Send("who\n")
	_, err := fmt.Sscan(client.ReceiveLine(), &name, &number)
	harness.Must(t, err)
	return name, number
}

// servesFromReady connects a client, and reports whether its connection was at the upstream before it.
func (u *quietUpstream) servesFromReady(dial func() *harness.Conn) (*harness.Conn, bool) {
	u.t.Helper()
	before, client := u.made.Load(), dial()
	_, number := askUpstream(u.t, client)
	return client, number <= before
}

// takeReady tries again, because an upstream may see a connection a moment before the proxy does.
func (u *quietUpstream) takeReady(n int, dial func() *harness.Conn) (client *harness.Conn) {
	u.t.Helper()
	harness.Eventually(u.t, "a client to get a connection that was made in advance", func() (ready bool) {
		u.awaitReady(n)
		client, ready = u.servesFromReady(dial)
		if !ready {
			client.Close()
		}
		return ready
	})
	return client
}

func dialTo(t *testing.T, address string) func() *harness.Conn {
	return func() *harness.Conn { return harness.Dial(t, address) }
}

func TestOneReadyConnectionServesTheClientsOfAnyNumberOfLoops(t *testing.T) {
	t.Parallel()
	const clients = 80
	for _, loops := range []int{1, 2, 64} {
		u, address := listenQuietly(t, "a"), harness.FreeAddr(t)
		harness.Start(t, harness.Appf("loops %d\n%s {\nproxy %s {\npreconnect 1\n}\n}", loops, address, u.Addr))
		served := 0
		for range clients {
			u.awaitReady(1)
			if _, ready := u.servesFromReady(dialTo(t, address)); ready {
				served++
			}
		}
		u.awaitReady(1)
		if served < clients*3/4 || u.Accepted() != clients+1 {
			t.Errorf("%d loops: %d of %d clients got a ready connection, and %d were made", loops, served, clients, u.Accepted())
		}
	}
}

func TestEachUpstreamHasNReadyAndWithoutPreconnectNone(t *testing.T) {
	t.Parallel()
	a, b, c := listenQuietly(t, "a"), listenQuietlyOn(t, "b", harness.UnixAddr(t), nil), listenQuietly(t, "c")
	one, two := harness.FreeAddr(t), harness.FreeAddr(t)
	caddy := harness.Start(t, harness.Appf("pool app %s %s {\npreconnect 3\n}\npool unused %[3]s {\npreconnect 3\n}\n"+
		"%[4]s {\nproxy pool app\n}\n%[5]s {\nproxy pool app\n}\n%[6]s {\nproxy %[3]s\n}", a.Addr, b.Addr, c.Addr, one, two, harness.FreeAddr(t)))
	a.awaitReady(3)
	b.awaitReady(3)
	expectMadeInAll(3, a, b)
	expectMadeInAll(0, c)
	caddy.Operate("drain", a.Addr)
	b.takeReady(3, dialTo(t, two))
}

func TestAReadyConnectionHasShakenHandsAndItsSessionTicketsAreNoData(t *testing.T) {
	t.Parallel()
	ca := harness.NewCA(t)
	config := ca.Server("127.0.0.1")
	config.MinVersion, config.ClientAuth = tls.VersionTLS13, tls.RequestClientCert // so tickets come after the handshake
	u := listenQuietlyOn(t, "a", harness.FreeAddr(t), config)
	server := harness.Serve(t, fmt.Sprintf("proxy {\nupstream %s {\ntls_trust_pool file %s\n}\npreconnect 2\n}", u.Addr, ca.File))
	u.awaitReady(2)
	expectMadeInAll(2, u)
	harness.Must(t, harness.Transfer(u.takeReady(2, server.Dial).Conn, 1<<20, 1))
	harness.Eventually(t, "a ticket to be used", func() bool {
		u.takeReady(2, server.Dial).Close()
		ready := u.waiting()
		return len(ready) > 0 && ready[0].(*tls.Conn).ConnectionState().DidResume
	})
}

func TestAReadyConnectionGetsItsClientsPROXYHeader(t *testing.T) {
	t.Parallel()
	u := harness.Listen(t, nil)
	server := harness.Serve(t, "proxy "+u.Addr+" {\npreconnect 1\nproxy_protocol v1\n}")
	ready := u.Accept()
	ready.ExpectSilence(severalReviews)
	client := server.Dial()
	client.Send("hello")
	ready.Expect(fmt.Sprintf("PROXY TCP4 127.0.0.1 127.0.0.1 %s %s\r\nhello", harness.Port(client.LocalAddr().String()), harness.Port(server.Addr)))
}

func TestAClientWithItsOwnALPNProtocolOrPortIsDialledFor(t *testing.T) {
	t.Parallel()
	ca := harness.NewCA(t)
	u, other := listenQuietlyOn(t, "a", harness.FreeAddr(t), ca.Server("127.0.0.1")), listenQuietlyOn(t, "b", harness.FreeAddr(t), ca.Server("127.0.0.1"))
	secure, elsewhere := harness.FreeAddr(t), harness.FreeAddr(t)
	harness.Start(t, harness.Appf("pool app {\nupstream %s {\ntls_trust_pool file %s\n}\npreconnect 1\n}\n%s {\n%s\nproxy pool app\n}\n%s {\nproxy pool app {\nport %s\n}\n}",
		u.Addr, ca.File, secure, harness.TLSWithFiles(ca.Issue("front.test"), "connection_policy {\nalpn h2\n}"), elsewhere, harness.Port(other.Addr)))
	config := ca.Client("front.test")
	dial := func() *harness.Conn { return harness.DialTLS(t, secure, config) }
	u.takeReady(1, dial)

	u.awaitReady(1)
	config.NextProtos = []string{"h2"}
	if _, ready := u.servesFromReady(dial); ready {
		t.Error("a client of h2 got a connection that had not offered it")
	}
	if name, _ := askUpstream(t, harness.Dial(t, elsewhere)); name != "b" {
		t.Error("a client for another port got a connection to the upstream's own")
	}
}

func TestReadyConnectionsAreRenewedAfterMaxIdle(t *testing.T) {
	t.Parallel()
	u, began := harness.Listen(t, nil), time.Now()
	harness.Serve(t, "proxy "+u.Addr+" {\npreconnect 1 1s\n}")
	u.Accept().ExpectEOF()
	if waited := time.Since(began); waited < time.Second || waited >= 20*time.Second {
		t.Errorf("it was closed after %v", waited)
	}
	u.Accept()
}

func TestReadyConnectionsCountAgainstMaxConnectionsAndKeepNoClientOut(t *testing.T) {
	t.Parallel()
	u := listenQuietly(t, "a")
	proxy := "proxy {\nupstream " + u.Addr + " {\nmax_connections 2\n}\n"
	server := harness.Serve(t, "@other remote_ip 127.0.1.1\nroute @other {\n"+proxy+"}\n}\nroute {\n"+proxy+"preconnect 5\n}\n}")
	u.awaitReady(2)
	expectMadeInAll(2, u)
	first, ready := u.servesFromReady(server.Dial)
	if !ready {
		t.Error("the first client was dialled for")
	}
	expectMadeInAll(2, u)

	second := dialFrom(t, 1, server.Addr) // which cannot use the one that is left
	askUpstream(t, second)
	u.awaitReady(0)
	expectNoUpstream(t, server, "over_limit")

	first.Close()
	second.Close()
	u.awaitReady(2)
}

func TestAnUpstreamThatTakesOneClientAtATimeServesAllWithPreconnect(t *testing.T) {
	t.Parallel()
	var turn sync.Mutex
	u := harness.Listen(t, func(conn net.Conn) {
		turn.Lock()
		defer turn.Unlock()
		harness.Echo(conn)
	})
	server := harness.Serve(t, "proxy "+u.Addr+" {\npreconnect 2\nunhealthy_connection_count 1\nlb_try_duration 1m\n}")
	harness.StartStorm(t, 3, func() error { return server.Visit("hello", "hello") }).Await(200)
}

func TestLeastConnAndDrainWaitSeeNoReadyConnections(t *testing.T) {
	t.Parallel()
	a, b := listenQuietly(t, "a"), listenQuietly(t, "b")
	server := harness.Serve(t, fmt.Sprintf("proxy {\nupstream %s\nupstream %s {\nmax_connections 3\n}\nlb_policy least_conn\npreconnect 10\n}", a.Addr, b.Addr))
	a.awaitReady(10)
	b.awaitReady(3)
	if n := server.Metric("upstream_connections"); n != 0 {
		t.Errorf("%v connections are counted", n)
	}
	clients := map[string][]*harness.Conn{}
	for range 4 {
		client := server.Dial()
		name, _ := askUpstream(t, client)
		clients[name] = append(clients[name], client)
	}
	if len(clients["a"]) != 2 {
		t.Fatalf("%d of 4 clients went to the upstream with more ready connections", len(clients["a"]))
	}
	for _, client := range clients["a"] {
		client.Close()
	}
	server.Operate("drain", a.Addr, "--wait")
	a.awaitReady(0)
}

func TestOnlyUpstreamsThatTakeClientsHaveReadyConnections(t *testing.T) {
	t.Parallel()
	first, backup := listenQuietly(t, "first"), listenQuietly(t, "backup")
	checks := &healthPort{Upstream: harness.Listen(t, nil)}
	server := harness.Serve(t, fmt.Sprintf("proxy {\nupstream %s {\nhealth_port %s\n}\nupstream %s {\nbackup\nhealth_port %s\n}\n"+
		"preconnect 2\nhealth_interval 50ms\nhealth_timeout 10m\nhealth_expect ^ok\nhealth_fall 1\nhealth_rise 1\n}",
		first.Addr, harness.Port(checks.Addr), backup.Addr, harness.Port(harness.Listen(t, harness.Greet("ok")).Addr)))
	expectMadeInAll(0, first, backup) // the first check has no verdict yet

	expectOnly := func(serving *quietUpstream, name string, other *quietUpstream) {
		t.Helper()
		if got, _ := askUpstream(t, server.Dial()); got != name {
			t.Fatalf("a client went to %s", got)
		}
		other.awaitReady(0)
		serving.takeReady(2, server.Dial)
	}
	checks.answer("ok")
	expectOnly(first, "first", backup)
	server.Operate("drain", first.Addr)
	expectOnly(backup, "backup", first)
	server.Operate("ready", first.Addr)
	expectOnly(first, "first", backup)
	checks.answer("no")
	expectOnly(backup, "backup", first)
}

func TestAFailingUpstreamGetsNoReadyConnections(t *testing.T) {
	t.Parallel()
	u := listenQuietly(t, "a")
	u.Close()
	server := harness.Serve(t, "proxy "+u.Addr+" {\npreconnect 2\nfail_duration 1h\n}")
	server.WaitLog("could not be connected to in advance", "connection refused")
	expectUpstreamMetric(t, server.Caddy, "healthy", u.Addr, "1")
	expectNoUpstream(t, server)

	u = listenQuietlyOn(t, "a", u.Addr, nil)
	expectMadeInAll(0, u)
	askUpstream(t, server.Dial())
	u.awaitReady(2)
}

func TestOnceADialInAdvanceFailsNoClientGetsAnEarlierConnection(t *testing.T) {
	t.Parallel()
	listener, err := net.Listen("tcp", harness.FreeAddr(t))
	harness.Must(t, err)
	defer listener.Close()
	leaving, other := listener.Addr().String(), listenQuietly(t, "other")
	server := harness.Serve(t, proxyWith("preconnect 3 1h", upstreamWith(leaving), upstreamWith(other.Addr, "backup")))
	for range 3 { // which it never answers or closes, as if its host had gone
		ready, err := listener.Accept()
		harness.Must(t, err)
		harness.Wrap(t, ready)
	}
	time.Sleep(severalReviews)
	listener.Close()
	awaitUnbound(t, leaving)

	server.Dial() // whose connection is then replaced
	server.WaitLog("upstream " + leaving + " could not be connected to in advance")
	if name, _ := askUpstream(t, server.Dial()); name != "other" {
		t.Errorf("a client went to %s", name)
	}
}

func TestAnUpstreamThatStartsLateGetsReadyConnections(t *testing.T) {
	t.Parallel()
	address := harness.FreeAddr(t)
	server := harness.Serve(t, "proxy "+address+" {\npreconnect 3\n}")
	server.WaitLog("could not be connected to in advance")
	listenQuietlyOn(t, "a", address, nil).awaitReady(3)
}

func TestAnUpstreamThatSpeaksFirstGetsNoMoreUntilAReload(t *testing.T) {
	t.Parallel()
	u := &quietUpstream{Upstream: harness.Listen(t, harness.Greet("SSH-2.0\r\n")), t: t}
	proxy := "proxy " + u.Addr + " {\npreconnect 1\n}"
	server := harness.Serve(t, proxy)
	server.WaitLog("upstream "+u.Addr+" has sent data", "until a reload")
	server.Dial().Expect("SSH-2.0\r\n")
	server.Operate("drain", u.Addr)
	server.Operate("ready", u.Addr)
	expectMadeInAll(2, u)
	server.Reload(server.Config(proxy))
	harness.Eventually(t, "another try", func() bool { return u.Accepted() == 3 })
}

func TestAnUpstreamThatClosesAReadyConnectionGetsNoMoreAndLosesNoClient(t *testing.T) {
	t.Parallel()
	for _, end := range []func(net.Conn) error{net.Conn.Close, harness.Reset} {
		u := listenQuietly(t, "a")
		server := harness.Serve(t, "proxy "+u.Addr+" {\npreconnect 1\n}")
		u.awaitReady(1)
		expectMadeInAll(1, u)
		harness.Must(t, end(u.waiting()[0]))
		askUpstream(t, server.Dial())
		expectMadeInAll(2, u)
		server.WaitLog("upstream "+u.Addr+" has closed a connection that was made in advance", "for a minute")
	}
}

func TestAReloadReplacesReadyConnections(t *testing.T) {
	t.Parallel()
	u := listenQuietly(t, "a")
	from := func(ip string) string {
		return fmt.Sprintf("upstream %s {\nlocal_addr %s\n}\npreconnect 2", u.Addr, ip)
	}
	r := startPool(t, from("127.0.0.2"))
	u.awaitReady(2)
	r.Reload(r.config(from("127.0.0.3")))
	if _, number := askUpstream(t, harness.Dial(t, r.address)); number <= 2 {
		t.Error("a client got a connection of the config before")
	}
	harness.Eventually(t, "only the new config's connections to be left", func() bool {
		ready := u.waiting()
		return len(ready) == 2 && strings.Count(fmt.Sprint(ready[0].RemoteAddr(), ready[1].RemoteAddr()), "127.0.0.3:") == 2
	})
	r.Reload(harness.Appf("%s {\nproxy %s {\npreconnect 1\n}\n}", r.address, u.Addr))
	u.takeReady(1, dialTo(t, r.address))
	r.Reload(harness.Appf("%s {\nproxy %s\n}", r.address, u.Addr))
	u.awaitReady(0)
}

func TestReadyConnectionsFollowASourceAndANamesAddresses(t *testing.T) {
	t.Parallel()
	port := fmt.Sprint(harness.FreePort(t))
	a, b := listenQuietlyOn(t, "a", "127.0.0.2:"+port, nil), listenQuietlyOn(t, "b", "127.0.0.3:"+port, nil)
	file := harness.WriteFile(t, "upstreams", a.Addr+"\n")
	server := harness.Serve(t, "proxy {\ndynamic file "+file+"\npreconnect 2\n}")
	a.takeReady(2, server.Dial)
	harness.Must(t, os.WriteFile(file, []byte(b.Addr+"\n"), 0o600))
	b.awaitReady(2)
	a.awaitReady(0)

	dns := harness.ServeDNS(t, harness.FreeAddr(t), "db.test. 1 A 127.0.0.2")
	server.Reload(server.Config("proxy db.test:" + port + " {\nresolvers " + dns.Addr + "\npreconnect 2 1h\n}"))
	b.awaitReady(0)
	a.takeReady(2, server.Dial)
	a.awaitReady(2)
	dns.Set("db.test. 1 A 127.0.0.3")
	a.awaitReady(0)
	b.takeReady(2, server.Dial)
}

func TestReadyConnectionsUseOnlySpareDescriptorsAndGiveWayToClients(t *testing.T) {
	t.Parallel()
	const limit = 257
	idle, busy, address := listenQuietly(t, "a"), harness.Listen(t, harness.Echo), harness.FreeAddr(t)
	served := fmt.Sprintf("loops 1\n%s {\nproxy %s\n}\n", address, busy.Addr)
	caddy := harness.Start(t, harness.Appf("%s", served))
	caddy.LimitDescriptors(limit)
	time.Sleep(time.Second) // until the process reads its limit again
	caddy.Reload(harness.Appf("%s%s {\nproxy %s {\npreconnect 1000\n}\n}", served, harness.FreeAddr(t), idle.Addr))
	harness.Eventually(t, "connections to be ready", func() bool { return len(idle.waiting()) > limit/8 })
	caddy.ExpectIdle()
	if n := idle.Accepted(); n > limit/2 {
		t.Errorf("%d connections were made, with %d descriptors", n, limit)
	}

	var clients []*harness.Conn
	for range limit / 3 {
		client := harness.Dial(t, address)
		client.Send("hello")
		client.Expect("hello")
		clients = append(clients, client)
	}
	idle.awaitReady(0)
	for _, client := range clients {
		client.Close()
	}
	harness.Eventually(t, "connections to be ready again", func() bool { return len(idle.waiting()) > limit/8 })
}

func TestAnOldProcessKeepsNoReadyConnections(t *testing.T) {
	t.Parallel()
	u, address := listenQuietly(t, "a"), harness.FreeAddr(t)
	caddy := harness.StartUpgradable(t, harness.Appf("%s {\nproxy %s {\npreconnect 2\n}\n}", address, u.Addr), nil)
	client := u.takeReady(2, dialTo(t, address))
	u.awaitReady(2)
	before := u.Accepted()
	old := caddy.Upgrade(nil)
	harness.Eventually(t, "the new process's connections", func() bool { return u.Accepted() == before+2 })
	u.awaitReady(2)
	expectMadeInAll(before+2, u)
	u.takeReady(2, dialTo(t, address))
	harness.Must(t, harness.Exchange(client, "still", "still"))
	client.Close()
	caddy.AwaitRetired(old)
}

func TestAStormWithPreconnectLosesNoClientToDrainsAndReloadsAndLeaksNothing(t *testing.T) {
	t.Parallel()
	ca := harness.NewCA(t)
	plain, secure := harness.Listen(t, harness.Echo), harness.ListenOn(t, harness.FreeAddr(t), ca.Server("127.0.0.1"), harness.Echo)
	address := harness.FreeAddr(t)
	config := func(option string) string {
		return harness.Appf("loops 4\n%s {\nproxy %s {\nupstream %s {\ntls_trust_pool file %s\n}\n%s\n}\n}", address, plain.Addr, secure.Addr, ca.File, option)
	}
	caddy := harness.Start(t, config("preconnect 4"))
	storm := harness.StartStorm(t, 8, func() error {
		if quitter, err := harness.Connect(address, nil); err == nil {
			_ = harness.Reset(quitter)
		}
		return harness.Visit(address, nil, "hello", "hello")
	})
	for _, u := range []*harness.Upstream{plain, secure} {
		storm.Await(100)
		caddy.Operate("drain", u.Addr)
		storm.Await(100)
		caddy.Operate("ready", u.Addr)
		caddy.Reload(config("preconnect 4"))
	}
	storm.Await(100)
	storm.Stop()
	caddy.WaitMetric(0, "upstream_connections")
	harness.Eventually(t, "four to be ready at each", func() bool { return plain.Open() == 4 && secure.Open() == 4 })
	caddy.Reload(config(""))
	harness.Eventually(t, "all to be closed", func() bool { return plain.Open()+secure.Open() == 0 })
}

func TestValidateAndExplainMakeNoConnections(t *testing.T) {
	t.Parallel()
	u, address := listenQuietly(t, "a"), harness.FreeAddr(t)
	config := harness.Appf("%s {\nproxy %s {\npreconnect 2\n}\n}", address, u.Addr)
	harness.Must(t, harness.Validate(t, config))
	output, err := harness.Run(t, "ioloop", "explain", address, "--config", harness.WriteFile(t, "Caddyfile", config))
	harness.Must(t, err)
	harness.ExpectLines(t, output, u.Addr)
	expectMadeInAll(0, u)
}

func TestPreconnectIsRefusedWhereItCannotWork(t *testing.T) {
	t.Parallel()
	for server, want := range map[string]string{
		":1 {\nproxy 127.0.0.1:2 {\npreconnect 1\ntransparent":                                      "transparent connects from the client's address",
		":1 {\nproxy 127.0.0.1:{l4.conn.local_port} {\npreconnect 1":                                "the address 127.0.0.1:{l4.conn.local_port} has a placeholder",
		":1 {\nproxy {\npreconnect 1\nupstream 127.0.0.1:2 {\ntls_server_name {l4.conn.id}.test\n}": "tls_server_name has a placeholder",
		":1 {\nproxy {\npreconnect 1\nproxy_protocol v2\nupstream 127.0.0.1:2 {\ntls\n}":            "before the TLS handshake",
		":1 {\nproxy {\npreconnect 1\nproxy_protocol v2\ndynamic a db.test 2 {\ntls\n}":             "before the TLS handshake",
		"udp/:1 {\nproxy 127.0.0.1:2 {\npreconnect 1":                                               "preconnect is for TCP",
		":1 {\nproxy 127.0.0.1:2 {\npreconnect":                                                     "write for example preconnect 4",
		":1 {\nproxy 127.0.0.1:2 {\npreconnect 20s":                                                 `"20s" is not a number`,
		":1 {\nproxy 127.0.0.1:2 {\npreconnect 0":                                                   "from 1 to 1000",
		":1 {\nproxy 127.0.0.1:2 {\npreconnect 1 20":                                                `"20" is not a time`,
		":1 {\nproxy 127.0.0.1:2 {\npreconnect 1 5ms":                                               "write 1s or more",
	} {
		harness.ExpectError(t, harness.Validate(t, harness.Appf("%s\n}\n}", server)), want)
	}
}
