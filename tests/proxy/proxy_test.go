package proxy_test

import (
	"crypto/tls"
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

// A proxyRig is a proxy with one upstream, whose connections the test takes itself.
type proxyRig struct {
	*harness.Server
	upstream *harness.Upstream
	content  string
}

// eachProxyPath runs a test for every way into a proxy and every way out of it.
func eachProxyPath(t *testing.T, test func(t *testing.T, rig proxyRig)) {
	t.Parallel()
	harness.EachTransport(t, func(t *testing.T, in harness.Transport) {
		for _, out := range []harness.Transport{harness.TCP, harness.TLS, harness.Unix} {
			t.Run("to_"+string(out), func(t *testing.T) {
				address, options := harness.FreeAddr(t), ""
				var config *tls.Config
				switch out {
				case harness.Unix:
					address = harness.UnixAddr(t)
				case harness.TLS:
					ca := harness.NewCA(t)
					config, options = ca.Server(), "tls_trust_pool file "+ca.File
				}
				content := "log\n" + proxyWith(upstreamWith(address, options), "dial_timeout 1m")
				test(t, proxyRig{in.Serve(t, content), harness.ListenOn(t, address, config, nil), content})
			})
		}
	})
}

// connect returns both ends of a new connection. The upstream speaks first, as those of SMTP and MySQL do.
func (r proxyRig) connect() (client, server *harness.Conn) {
	client, server = r.Dial(), r.upstream.Accept()
	server.Send("220 ready\r\n")
	client.Expect("220 ready\r\n")
	return client, server
}

func proxyWith(lines ...string) string { return "proxy {\n" + strings.Join(lines, "\n") + "\n}" }

func upstreamWith(address string, lines ...string) string {
	return "upstream " + address + " {\n" + strings.Join(lines, "\n") + "\n}"
}

// upstreamMetric returns the value of caddy_ioloop_upstream_<name>, or "" if the address has none.
func upstreamMetric(caddy *harness.Caddy, name, address string) string {
	_, rest, _ := strings.Cut(caddy.Get("/metrics"), fmt.Sprintf("\ncaddy_ioloop_upstream_%s{upstream=%q} ", name, address))
	value, _, _ := strings.Cut(rest, "\n")
	return value
}

func awaitUpstreamMetric(t *testing.T, caddy *harness.Caddy, name, address, want string) {
	t.Helper()
	harness.Eventually(t, fmt.Sprintf("%s of %s to be %q", name, address, want), func() bool {
		return upstreamMetric(caddy, name, address) == want
	})
}

func expectUpstreamMetric(t *testing.T, caddy *harness.Caddy, name, address, want string) {
	t.Helper()
	if got := upstreamMetric(caddy, name, address); got != want {
		t.Fatalf("%s of %s is %q, want %q", name, address, got, want)
	}
}

// expectNoUpstream connects a client, which must be sent away with nothing, and expects the log to say why.
func expectNoUpstream(t *testing.T, server *harness.Server, why ...string) {
	t.Helper()
	if conn, err := server.Connect(); err == nil {
		harness.Wrap(t, conn).ExpectClosed()
	} else if !errors.Is(err, syscall.ECONNRESET) { // which can come before connect returns
		t.Fatal(err)
	}
	server.WaitLog(append(why, "a connection got no upstream")...)
}

func TestProxyLosesNoByteWithBothDirectionsBusy(t *testing.T) {
	eachProxyPath(t, func(t *testing.T, rig proxyRig) {
		const pairs, size = 3, 4 << 20
		results := make(chan error)
		for seed := range uint64(pairs) {
			client, server := rig.connect()
			go func() { results <- harness.Transfer(client, size, seed) }()
			go func() { results <- harness.Transfer(server, size, seed) }()
		}
		for range 2 * pairs {
			harness.Must(t, harness.Receive(t, "a transfer", results))
		}
		awaitUpstreamMetric(t, rig.Caddy, "connections", rig.upstream.Addr, "0")
	})
}

func TestProxyPassesEachFINOnAndKeepsTheOtherDirection(t *testing.T) {
	eachProxyPath(t, func(_ *testing.T, rig proxyRig) {
		client, server := rig.connect()
		client.HalfClose()
		server.ExpectEOF()
		server.Send("still here")
		client.Expect("still here")

		client, server = rig.connect()
		server.HalfClose()
		client.ExpectEOF()
		client.Send("still here")
		server.Expect("still here")
		client.HalfClose()
		server.ExpectEOF()
		rig.WaitLog(`"cause":"done"`, fmt.Sprintf(`"upstream":%q`, rig.upstream.Addr))
	})
}

func TestProxyDeliversWhatCameBeforeTheUpstreamAnswered(t *testing.T) {
	eachProxyPath(t, func(_ *testing.T, rig proxyRig) {
		client := rig.Dial()
		client.Send("all of the request")
		client.HalfClose()

		server := rig.upstream.Accept()
		server.Expect("all of the request")
		server.ExpectEOF()
		server.Send("the reply")
		server.Close()
		client.Expect("the reply")
		client.ExpectEOF()
	})
}

func TestProxyDeliversTheTailOfAReplyToASlowClient(t *testing.T) {
	eachProxyPath(t, func(t *testing.T, rig proxyRig) {
		const size = 2 << 20
		client, server := rig.connect()
		client.HalfClose()
		server.ExpectEOF()
		sent := make(chan error, 1)
		go func() { sent <- errors.Join(harness.SendRandom(server, size, 1), server.Close()) }()

		harness.Must(t, harness.ExpectRandom(unhurriedConn{client}, size, 1))
		harness.Must(t, harness.Receive(t, "the upstream to finish", sent))
	})
}

type unhurriedConn struct{ net.Conn }

func (c unhurriedConn) Read(p []byte) (int, error) {
	time.Sleep(2 * time.Millisecond)
	return c.Conn.Read(p[:min(len(p), 16<<10)])
}

func TestProxyPassesAResetOnAsAResetAfterTheBytesBeforeIt(t *testing.T) {
	eachProxyPath(t, func(t *testing.T, rig proxyRig) {
		cut := func(from, to *harness.Conn) {
			if from.LocalAddr().Network() == "unix" { // which can only reset by leaving input unread
				to.Send("unread")
				from.Receive(1)
			}
			from.Send("half a download")
			from.Reset()
			if got := to.ExpectReset(); got != "half a download" {
				t.Errorf("got %q before the reset", got)
			}
		}
		client, server := rig.connect()
		cut(server, client)
		rig.WaitLog(`"cause":"upstream_cut"`)
		cut(rig.connect())
		rig.WaitLog(`"cause":"reset"`)
		awaitUpstreamMetric(t, rig.Caddy, "connections", rig.upstream.Addr, "0")
	})
}

func TestProxyHoldsBackAFastSenderWithoutSpinning(t *testing.T) {
	eachProxyPath(t, func(t *testing.T, rig proxyRig) {
		uploader, _ := rig.connect()
		_, downloader := rig.connect()
		before := rig.Heap()
		uploader.Flood("x", 256<<20)
		downloader.Flood("x", 256<<20)

		if grown := rig.Heap() - before; grown > 3<<20 {
			t.Errorf("two stalled connections hold %d bytes", grown)
		}
		rig.ExpectIdle()
		rig.connect()
	})
}

func TestProxyKeepsConnectionsThroughAReloadAndFinishesThemAtExit(t *testing.T) {
	eachProxyPath(t, func(t *testing.T, rig proxyRig) {
		client, server := rig.connect()
		rig.Reload(rig.Config("reverse_echo"))
		client.Send("after the reload")
		server.Expect("after the reload")

		rig.Reload(strings.Replace(rig.Config(rig.content), "{", "{\nioloop {\ngrace_period 1m\n}", 1))
		expectUpstreamMetric(t, rig.Caddy, "connections", rig.upstream.Addr, "1")
		rig.Signal(syscall.SIGTERM)
		harness.ExpectRefused(t, rig.Addr)
		result := make(chan error, 1)
		go func() { result <- harness.Transfer(server, 1<<20, 1) }()
		harness.Must(t, harness.Transfer(client, 1<<20, 1))
		harness.Must(t, harness.Receive(t, "the upstream's transfer", result))
	})
}

func TestProxyNeverMixesUpConnectionsThatReuseDescriptors(t *testing.T) {
	t.Parallel()
	harness.EachTransport(t, func(t *testing.T, transport harness.Transport) {
		upstream := harness.Listen(t, harness.Echo)
		server := transport.Serve(t, "proxy "+upstream.Addr)
		storm := harness.StartStorm(t, 8, func() error {
			conn, err := server.Connect()
			if err != nil {
				return err
			}
			defer harness.Reset(conn)
			own := fmt.Sprintf("%p %d;", conn, time.Now().UnixNano())
			if err := harness.Exchange(conn, own, own); err != nil {
				return err
			}
			_, err = io.WriteString(conn, strings.Repeat("left behind ", 8000))
			return err
		})
		storm.Await(200)
		storm.Stop()
		awaitUpstreamMetric(t, server.Caddy, "connections", upstream.Addr, "0")
		harness.Eventually(t, "the upstream's connections to end", func() bool { return upstream.Open() == 0 })
	})
}

func TestProxyAbandonsTheUpstreamOfAClientThatLeavesEarly(t *testing.T) {
	t.Parallel()
	mute := harness.Listen(t, nil)
	server := harness.Serve(t, proxyWith(upstreamWith(mute.Addr, "tls_timeout 10m")))
	client, shakingHands := server.Dial(), mute.Accept()
	shakingHands.Receive(1)

	client.Reset()
	shakingHands.ExpectReset()
	awaitUpstreamMetric(t, server.Caddy, "connections", mute.Addr, "0")
	expectUpstreamMetric(t, server.Caddy, "healthy", mute.Addr, "1")
}

func TestProxyResetsAClientWhoseBytesWentNowhere(t *testing.T) {
	t.Parallel()
	harness.EachTransport(t, func(t *testing.T, transport harness.Transport) {
		mute := harness.Listen(t, nil)
		server := transport.Serve(t, "log\n"+proxyWith(upstreamWith(mute.Addr, "tls_timeout 10m")))
		client := server.Dial()
		client.Send("an upload")
		mute.Accept().Close()

		client.ExpectReset()
		server.WaitLog("ioloop.log.access", `"cause":"upstream_unavailable"`, mute.Addr)
	})
}

func TestIdleTimeoutEndsBothSidesOfAProxiedConnection(t *testing.T) {
	t.Parallel()
	upstream := harness.Listen(t, nil)
	client := harness.Serve(t, "idle_timeout 2s\nproxy "+upstream.Addr).Dial()
	upstream.Accept().ExpectReset()
	client.ExpectReset()
}
