//go:build linux

package proxy_test

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func TestNoClientGoesToAnUpstreamBeforeItsFirstCheck(t *testing.T) {
	t.Parallel()
	replica, primary := harness.Listen(t, nil), harness.Listen(t, harness.Greet("primary"))
	content := func(expect string) string {
		return proxyWith(upstreamWith(replica.Addr), upstreamWith(primary.Addr), "lb_policy first",
			"health_expect "+expect, "health_timeout 10m", "health_interval 1h", "health_fall 3", "health_rise 3")
	}
	server := harness.Serve(t, content("primary"))
	for _, next := range []string{"prim", "pri"} {
		check, client := replica.Accept(), server.Dial()
		harness.Eventually(t, "the client to be dealt with", func() bool {
			return server.Metric("upstream_waiting")+server.Metric("upstream_connections", replica.Addr) > 0
		})
		check.Send("replica")
		check.Close()
		if n := server.Metric("upstream_connections", replica.Addr); n > 0 {
			t.Fatal("a client went to the upstream that was being checked")
		}
		client.Expect("primary")
		server.Reload(server.Config(content(next)))
	}
}

func TestAClientWaitsForAFirstCheckOnlyIfThatUpstreamWouldBePreferred(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		policy, option string
		waits          bool
	}{{"random", "", false}, {"first", "", true}, {"random", "backup", true}} {
		slow, quick := harness.Listen(t, nil), harness.Listen(t, harness.Greet("ok quick"))
		server := harness.Serve(t, proxyWith(upstreamWith(slow.Addr), upstreamWith(quick.Addr, test.option), "lb_policy "+test.policy, "health_expect ok", "health_timeout 10m"))
		check, client := slow.Accept(), server.Dial()
		if test.waits {
			awaitUpstreamMetric(t, server.Caddy, "healthy", quick.Addr, "1")
			server.WaitMetric(1, "upstream_waiting")
			check.Send("ok")
			slow.Accept().Send("ok slow ")
			client.Expect("ok slow ")
		} else {
			client.Expect("ok quick")
		}
	}
}

func TestAClientThatWaitsThroughAReloadIsServed(t *testing.T) {
	t.Parallel()
	upstream := harness.Listen(t, nil)
	server := harness.Serve(t, proxyWith(upstreamWith(upstream.Addr), "health_expect ok", "health_timeout 10m"))
	check, client := upstream.Accept(), server.Dial()
	server.WaitMetric(1, "upstream_waiting")
	server.Reload(server.Config("echo"))
	check.Send("ok")
	upstream.Accept().Send("hello")
	client.Expect("hello")
}

func TestAFailingUpstreamStaysSoAndIsProbedInPlaceOfClients(t *testing.T) {
	t.Parallel()
	_, working := letteredUpstreams(t, 1)
	clogged := cloggedAddr(t)
	server := harness.Serve(t, "proxy "+clogged+working+" {\nlb_policy first\ndial_timeout 1s\nfail_duration 10ms\n}")
	expectLetters(t, server, "a")
	for began := time.Now(); time.Since(began) < 1200*time.Millisecond; time.Sleep(50 * time.Millisecond) { // past a probe's timeout
		expectLetters(t, server, "a")
		expectUpstreamMetric(t, server.Caddy, "dial_errors_total", clogged, "1")
		expectUpstreamMetric(t, server.Caddy, "healthy", clogged, "0")
	}
}

func TestALargePoolThatGoesDownDoesNotFloodTheLog(t *testing.T) {
	t.Parallel()
	const n = 300
	lines := []string{"health_interval 1h"}
	for i := range n {
		lines = append(lines, fmt.Sprint("upstream unix/missing-", i))
	}
	server := harness.Serve(t, proxyWith(lines...))
	server.WaitLog("has no available upstream")
	harness.Eventually(t, "every change to be logged or counted", func() bool {
		told := len(server.Logs(" is down"))
		for _, entry := range server.Logs("more changes of health") {
			told += int(entry.Number("left_out"))
		}
		return told == n
	})
	if logged := len(server.Logs(" is down")); logged > n/3 {
		t.Errorf("%d upstreams got a line each", logged)
	}
}

func TestAClientTriesAtMostThreeUpstreamsThatAreKnownToFail(t *testing.T) {
	t.Parallel()
	for _, n := range []int{10, 1000} {
		lines := []string{"fail_duration 1h"}
		for i := range n {
			lines = append(lines, fmt.Sprint("upstream unix/missing-", i))
		}
		server := harness.Serve(t, proxyWith(lines...))
		for range 3 {
			expectNoUpstream(t, server)
		}
		if dials := server.Metric("upstream_dial_errors_total"); dials != float64(n+2*3) {
			t.Errorf("three clients made %v dials of %d upstreams", dials, n)
		}
	}
}

// An ending is a server that says how each connection ended, once it has had its say.
func ending(t *testing.T, say func(conn net.Conn, in *bufio.Reader)) (address string, ends <-chan error) {
	results := make(chan error, 100)
	return harness.Listen(t, func(conn net.Conn) {
		in := bufio.NewReader(conn)
		say(conn, in)
		_, err := io.Copy(io.Discard, in)
		if err == nil {
			time.Sleep(20 * time.Millisecond) // for a reset that follows the FIN
			raw, _ := conn.(*net.TCPConn).SyscallConn()
			raw.Control(func(fd uintptr) {
				if errno, _ := syscall.GetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_ERROR); errno != 0 {
					err = errors.New("a reset after the FIN")
				}
			})
		}
		results <- err
	}).Addr, results
}

func TestChecksEndWithoutAReset(t *testing.T) {
	t.Parallel()
	respond := func(status string) func(net.Conn, *bufio.Reader) {
		return func(conn net.Conn, in *bufio.Reader) {
			in.ReadString('\n')
			io.WriteString(conn, "HTTP/1.1 "+status+"\r\nContent-Length: 2\r\n\r\nok")
		}
	}
	ramble := func(conn net.Conn, _ *bufio.Reader) {
		io.WriteString(conn, "220 ready\r\n")
		time.Sleep(50 * time.Millisecond)
		io.WriteString(conn, "and more\r\n")
	}
	for options, say := range map[string]func(net.Conn, *bufio.Reader){
		"health_uri /":                           respond("200 OK"),
		"health_uri /failing":                    respond("503 No"),
		"health_expect ^220":                     ramble,
		"health_port PORT":                       ramble,
		"health_expect 554\nhealth_timeout 30ms": ramble,
	} {
		t.Run(options, func(t *testing.T) {
			t.Parallel()
			address, ends := ending(t, say)
			harness.Serve(t, proxyWith(upstreamWith(address), strings.Replace(options, "PORT", harness.Port(address), 1)))
			harness.Must(t, harness.Receive(t, "the check to end", ends))
		})
	}
}

func TestHealthStepsAreTakenInOrderHoweverTheAnswersArrive(t *testing.T) {
	t.Parallel()
	upstream := harness.Listen(t, nil)
	server := harness.Serve(t, proxyWith(upstreamWith(upstream.Addr), "health_interval 5ms", "health_timeout 10m",
		"health_steps {\nexpect ^220\nsend \"EHLO a\\r\\n\"\nexpect ^250\nexpect ^250\nsend \"QUIT\\r\\n\"\n}"))
	converse := func(send func(*harness.Conn, string), last string) {
		check := upstream.Accept()
		check.ExpectSilence(10 * time.Millisecond)
		send(check, "220 mail ready\r\n")
		check.Expect("EHLO a\r\n")
		send(check, "250-mail\r\n"+last)
		check.HalfClose()
		if got := check.ReceiveAll(); (got == "QUIT\r\n") != (last == "250") {
			t.Fatalf("after %s the check sent %q", last, got)
		}
	}
	converse((*harness.Conn).Send, "421")
	server.WaitLog("is down", "does not match step 4 of health_steps")
	converse((*harness.Conn).Dribble, "250")
	server.WaitLog("is up")
	converse((*harness.Conn).Send, "250")
}

func TestHealthTLSEncryptsTheChecksOfAHealthPort(t *testing.T) {
	t.Parallel()
	ca := harness.NewCA(t)
	u, _ := letteredUpstreams(t, 1)
	checks := harness.ListenOn(t, harness.FreeAddr(t), ca.Server("db.test"), harness.Greet("ok"))
	content := func(name string) string {
		return proxyWith(upstreamWith(u[0].Addr), "health_port "+harness.Port(checks.Addr), "health_expect ok",
			"health_tls {\ntls_trust_pool file "+ca.File+"\ntls_server_name "+name+"\n}")
	}
	server := harness.Serve(t, content("db.test"))
	expectLetters(t, server, "a")
	server.Reload(server.Config(content("other.test")))
	server.WaitLog("is down", "not other.test")
}
