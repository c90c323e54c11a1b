//go:build linux

package proxy_test

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func expectNoBlame(t *testing.T, server *harness.Server, address string) {
	t.Helper()
	awaitUpstreamMetric(t, server.Caddy, "connections", address, "0")
	expectUpstreamMetric(t, server.Caddy, "healthy", address, "1")
	expectUpstreamMetric(t, server.Caddy, "dial_errors_total", address, "0")
}

// awaitUnbound is for a listener that has been closed, of which a process that another test is starting may still have a copy.
func awaitUnbound(t *testing.T, address string) {
	t.Helper()
	harness.Eventually(t, address+" to be free", func() bool { return len(harness.ListeningSockets(t, address)) == 0 })
}

func TestAPrinterThatNeverRepliesGetsEachJobAndNoOtherConnection(t *testing.T) {
	t.Parallel()
	const jobs = 50
	var busy atomic.Bool
	var printed atomic.Int32
	printer := harness.Listen(t, func(conn net.Conn) {
		if busy.Swap(true) {
			harness.Reset(conn)
			return
		}
		if job, _ := io.ReadAll(conn); string(job) == "a job" {
			printed.Add(1)
		}
		busy.Store(false)
	})
	server := harness.Serve(t, "proxy "+printer.Addr)
	for range jobs {
		client := server.Dial()
		client.Send("a job")
		client.HalfClose()
		client.ExpectEOF()
	}
	if printed.Load() != jobs || printer.Accepted() != jobs {
		t.Errorf("%d of %d jobs were printed, from %d connections", printed.Load(), jobs, printer.Accepted())
	}
}

func TestAPrimaryThatClosesASilentClientKeepsTheOthers(t *testing.T) {
	t.Parallel()
	primary, backup := harness.Listen(t, nil), harness.Listen(t, harness.Greet("backup"))
	server := harness.Serve(t, proxyWith(upstreamWith(primary.Addr), upstreamWith(backup.Addr, "backup")))
	silent := server.Dial()
	primary.Accept().Close()
	silent.ExpectEOF()
	silent.Close()
	expectNoBlame(t, server, primary.Addr)

	client := server.Dial()
	primary.Accept().Send("primary")
	client.Expect("primary")
	if backup.Accepted() > 0 || primary.Accepted() != 2 {
		t.Errorf("two clients brought the primary %d connections, and the backup %d", primary.Accepted(), backup.Accepted())
	}
}

func TestAnUpstreamThatOnlyListensKeepsItsSilentClient(t *testing.T) {
	t.Parallel()
	upstream, other := harness.Listen(t, nil), harness.Listen(t, harness.Greet("other"))
	proxy := harness.Serve(t, proxyWith(upstreamWith(upstream.Addr), upstreamWith(other.Addr), "lb_policy first"))
	client, server := proxy.Dial(), upstream.Accept()
	server.HalfClose()
	client.ExpectEOF()
	client.Send("a log line")
	server.Expect("a log line")
	client.Close()
	expectNoBlame(t, proxy, upstream.Addr)
}

func TestAResetBeforeAnyByteSendsTheClientOnceRoundThePool(t *testing.T) {
	t.Parallel()
	resetting := func() *harness.Upstream { return harness.Listen(t, func(conn net.Conn) { harness.Reset(conn) }) }
	a, b, working := resetting(), resetting(), harness.Listen(t, harness.Greet("c"))
	lines := []string{"lb_policy first", "lb_try_duration 1h", "lb_try_interval 1ms", upstreamWith(a.Addr), upstreamWith(b.Addr)}
	server := harness.Serve(t, proxyWith(append(lines, upstreamWith(working.Addr))...))
	expectLetters(t, server, "ccc")
	expectNoBlame(t, server, a.Addr)

	server.Reload(server.Config(proxyWith(lines...)))
	expectNoUpstream(t, server, "upstream_unavailable", "before its first byte")
	if a.Accepted() != 4 || b.Accepted() != 4 {
		t.Errorf("four clients brought the upstreams %d and %d connections", a.Accepted(), b.Accepted())
	}
}

func TestAnEndAfterTheClientsBytesIsPassedOnAndIsNoFailure(t *testing.T) {
	t.Parallel()
	upstream, other := harness.Listen(t, nil), harness.Listen(t, harness.Greet("other"))
	server := harness.Serve(t, proxyWith(upstreamWith(upstream.Addr), upstreamWith(other.Addr), "lb_policy first"))
	send := func() (client, accepted *harness.Conn) {
		client, accepted = server.Dial(), upstream.Accept()
		client.Send("cancel")
		accepted.Expect("cancel")
		return client, accepted
	}
	client, accepted := send()
	accepted.Close()
	client.ExpectEOF()
	client.Close()
	client, accepted = send()
	accepted.Reset()
	client.ExpectReset()
	expectNoBlame(t, server, upstream.Addr)
	if upstream.Accepted() != 2 || other.Accepted() > 0 {
		t.Errorf("two clients brought %d and %d connections", upstream.Accepted(), other.Accepted())
	}
}

func TestAnUpstreamThatRefusesOurCertificateIsFailing(t *testing.T) {
	t.Parallel()
	ca := harness.NewCA(t)
	config := ca.Server()
	config.ClientAuth = tls.RequireAndVerifyClientCert
	strict, u := harness.ListenOn(t, harness.FreeAddr(t), config, harness.Echo), harness.Listen(t, harness.Greet("a"))
	server := harness.Serve(t, proxyWith("lb_policy first", "fail_duration 1h", upstreamWith(strict.Addr, "tls_trust_pool file "+ca.File), upstreamWith(u.Addr)))
	expectLetters(t, server, "aaa")
	expectUpstreamMetric(t, server.Caddy, "healthy", strict.Addr, "0")
	expectUpstreamMetric(t, server.Caddy, "dial_errors_total", strict.Addr, "1")
}

func TestAHandshakeThatFailsAfterTheClientsAddressIsNotCounted(t *testing.T) {
	t.Parallel()
	picky, u := harness.Listen(t, func(net.Conn) {}), harness.Listen(t, nil)
	server := harness.Serve(t, proxyWith("lb_policy first", "proxy_protocol v1", upstreamWith(picky.Addr, "tls"), upstreamWith(u.Addr)))
	server.Dial()
	u.Accept()
	expectUpstreamMetric(t, server.Caddy, "healthy", picky.Addr, "1")
	if picky.Accepted() != 1 {
		t.Errorf("one client brought %d connections", picky.Accepted())
	}
}

func TestAFailingUpstreamIsTestedByADialThatClosesAtOnce(t *testing.T) {
	t.Parallel()
	address := harness.FreeAddr(t)
	server := harness.Serve(t, proxyWith(upstreamWith(address), "fail_duration 20ms"))
	expectNoUpstream(t, server, "connection refused")
	upstream := harness.ListenOn(t, address, nil, nil)
	upstream.Accept().ExpectEOF()
	server.WaitLog("upstream " + address + " takes connections again")
}

func TestAFailingUpstreamIsTestedByItsActiveCheck(t *testing.T) {
	t.Parallel()
	upstream := harness.Listen(t, harness.Greet("ok"))
	server := harness.Serve(t, proxyWith(upstreamWith(upstream.Addr), "fail_duration 20ms", "health_interval 1h", "health_send ping", "health_expect ok"))
	server.WaitMetric(1, "upstreams_available")
	upstream.Close()
	awaitUnbound(t, upstream.Addr)
	expectNoUpstream(t, server, "connection refused")

	upstream = harness.ListenOn(t, upstream.Addr, nil, nil)
	for _, answer := range []string{"no", "ok"} {
		expectUpstreamMetric(t, server.Caddy, "healthy", upstream.Addr, "0")
		check := upstream.Accept()
		check.Expect("ping")
		check.Send(answer)
		check.Close()
	}
	server.WaitLog("takes connections again")
}

func TestWithNoReplyAnEarlyEndIsAFailureAndASilentClientGoesOn(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(net.Conn){"close": func(net.Conn) {}, "reset": func(conn net.Conn) { harness.Reset(conn) }} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			broken, u := harness.Listen(t, end), harness.Listen(t, harness.Greet("a"))
			server := harness.Serve(t, proxyWith("lb_policy first", "fail_on no_reply", "fail_duration 1h", upstreamWith(broken.Addr), upstreamWith(u.Addr)))
			expectLetters(t, server, "aaa")
			expectUpstreamMetric(t, server.Caddy, "healthy", broken.Addr, "0")
			if broken.Accepted() != 1 {
				t.Errorf("the broken upstream got %d connections", broken.Accepted())
			}
		})
	}
}

func TestWithNoReplyAnEndCountsUnlessTheClientClosedFirst(t *testing.T) {
	t.Parallel()
	upstream := harness.Listen(t, nil)
	server := harness.Serve(t, proxyWith("fail_on no_reply", upstreamWith(upstream.Addr)))
	client, accepted := server.Dial(), upstream.Accept()
	client.Send("goodbye")
	client.HalfClose()
	accepted.ReceiveAll()
	accepted.Close()
	client.ExpectEOF()
	expectNoBlame(t, server, upstream.Addr)

	client, accepted = server.Dial(), upstream.Accept()
	client.Send("hello")
	accepted.Expect("hello")
	accepted.Close()
	client.ExpectEOF()
	server.WaitLog("is failing", "before its first byte")
}

func TestAfterNoReplyOnlyAClientsReplyBringsAnUpstreamBack(t *testing.T) {
	t.Parallel()
	var works atomic.Bool
	docker := harness.Listen(t, func(conn net.Conn) {
		if works.Load() {
			fmt.Fprint(conn, "a")
		}
	})
	other := harness.Listen(t, harness.Greet("b"))
	server := harness.Serve(t, proxyWith("lb_policy first", "fail_on no_reply", "fail_duration 20ms", upstreamWith(docker.Addr), upstreamWith(other.Addr)))
	expectLetters(t, server, "b")
	server.WaitLog("is failing")
	time.Sleep(100 * time.Millisecond) // several times fail_duration, in which nothing may dial it
	if docker.Accepted() != 1 {
		t.Fatalf("one client brought %d connections", docker.Accepted())
	}
	harness.Eventually(t, "a client to try it", func() bool { return lettersOf(server, 1) == "b" && docker.Accepted() > 1 })
	expectUpstreamMetric(t, server.Caddy, "healthy", docker.Addr, "0")

	works.Store(true)
	harness.Eventually(t, "a client to get its reply", func() bool { return lettersOf(server, 1) == "a" })
	server.WaitLog("takes connections again")
}
