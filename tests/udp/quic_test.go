//go:build linux

package udp_test

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/caddy-ioloop/ioloop/internal/firstbytes"
	"github.com/caddy-ioloop/ioloop/internal/quicwire"
	"github.com/caddy-ioloop/ioloop/internal/tlswire"
	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func helloFor(name string) string { return firstbytes.HelloMessage(name, "h3") }

func newQUIC(n int) *firstbytes.QUIC {
	return &firstbytes.QUIC{Destination: fmt.Sprintf("first-%03d", n), Source: fmt.Sprint("client-", n)}
}

// A quicPeers is a connection of which the test plays both ends.
type quicPeers struct {
	client, upstream *harness.UDP
	via              netip.AddrPort // the session's address, as the upstream sees it
	id               string         // that the upstream chose
}

// shake sends the hello of connection n, expects it at the upstream, and answers it.
func shake(client, upstream *harness.UDP, n int, name string) quicPeers {
	q := newQUIC(n)
	hello := q.Hello(helloFor(name), 200)
	client.Send(hello...)
	c := quicPeers{client, upstream, upstream.Expect(hello...), fmt.Sprintf("server%03d", n)}
	answer := (&firstbytes.QUIC{Destination: q.Source, Source: c.id}).Initial("\x01", 0)
	upstream.SendTo(c.via, answer)
	client.Expect(answer)
	return c
}

// ping also shows that nothing else has come to either end meanwhile.
func (c quicPeers) ping(t *testing.T) {
	t.Helper()
	packet := firstbytes.Short(c.id, "ping")
	c.client.Send(packet)
	expectEqual(t, "the session", c.upstream.Expect(packet), c.via)
	c.upstream.SendTo(c.via, "pong")
	c.client.Expect("pong")
}

func TestQUICIsRoutedByNameHoweverItsHelloComes(t *testing.T) {
	t.Parallel()
	named, offered, rest := harness.ListenUDP(t, ""), harness.ListenUDP(t, ""), harness.ListenUDP(t, "")
	_, address := harness.ServeUDP(t, "%s", harness.Patient+routeTo("other", "quic sni other.test", rest.Addr)+routeTo("named", "quic sni *.a.test", named.Addr)+
		routeTo("offered", "{\nquic {\nalpn h3\nremote_ip 127.0.0.1\nsni_regexp ^(b)\n}\nvars {l4.quic.version}{tls.regexp.1}{l4.quic.tls.server_name} v2bb.test\n}", offered.Addr)+
		"proxy "+rest.Addr)
	for name, upstream := range map[string]*harness.UDP{"x.A.test": named, "b.test": offered, "c.test": rest} {
		q := newQUIC(1)
		q.Version = quicwire.V2
		message := firstbytes.Padded(firstbytes.Hello(name, "h3"), 2500)[tlswire.HeaderSize:]
		inOrder, early := q.Hello(message, 1000), q.Long(quicwire.ZeroRTT, "early")
		for _, datagrams := range [][]string{
			inOrder,
			{inOrder[2], inOrder[1], inOrder[1], inOrder[0]},
			{early, inOrder[1] + early, inOrder[0] + "\x00\x00\x00", inOrder[2], early},
			{q.Initial(firstbytes.Crypto(9, message[9:]), 0) + q.Initial("\x00\x01"+firstbytes.Crypto(0, message[:9]), 0)},
		} {
			harness.DialUDP(t, address).Send(datagrams...)
			upstream.Expect(datagrams...)
		}
	}
}

func TestBadQUICHelloCostsOneSessionAtOnce(t *testing.T) {
	t.Parallel()
	upstream := harness.ListenUDP(t, "")
	caddy, address := harness.ServeUDP(t, "%s", harness.Patient+routeTo("a", "quic", upstream.Addr))
	client := harness.DialUDP(t, address)
	open := shake(client, upstream, 0, "a.test")
	twoNames := firstbytes.WithExtension(firstbytes.Hello("a.test"), tlswire.ServerNameExtension, "\x00\x04\x00\x00\x01b")[tlswire.HeaderSize:]
	for i, frames := range []string{firstbytes.Crypto(0, "\x01\x10\x00\x00"), firstbytes.Crypto(1<<20, "x"), "\x06\x00\x7f\xff", firstbytes.Crypto(0, twoNames)} {
		client.Send(newQUIC(1+i).Initial(frames, quicwire.MinInitialDatagram))
		caddy.WaitMetric(float64(1+i), "closes_total", `cause="no_route"`)
		open.ping(t)
	}
}

func TestQUICStaysWithItsUpstreamAfterARetry(t *testing.T) {
	t.Parallel()
	first, second := harness.ListenUDP(t, ""), harness.ListenUDP(t, "")
	caddy, address := harness.ServeUDP(t, "@a quic sni a.test\nroute @a {\nproxy %s %s {\nlb_policy round_robin\n}\n}", first.Addr, second.Addr)
	client, q := harness.DialUDP(t, address), newQUIC(1)
	hello := q.Hello(helloFor("a.test"), 200)
	client.Send(hello...)
	via := first.Expect(hello...)
	retry := (&firstbytes.QUIC{Destination: q.Source, Source: "retry"}).Long(quicwire.Retry, "token and tag")
	first.SendTo(via, retry)
	client.Expect(retry)

	q.Destination, q.Token = "retry", "token"
	hello = q.Hello(helloFor("a.test"), 200)
	client.Send(hello...)
	expectEqual(t, "the session, to which the token is tied,", first.Expect(hello...), via)
	expectEqual(t, "the number of sessions that have closed", caddy.Metric("closes_total"), 0)
}

func TestEachQUICConnectionOfAPortIsRoutedAfresh(t *testing.T) {
	t.Parallel()
	var upstreams []*harness.UDP
	routes := ""
	for i := range 5 {
		upstreams = append(upstreams, harness.ListenUDP(t, ""))
		routes += routeTo(fmt.Sprint(i), fmt.Sprintf("quic sni %d.test", i), upstreams[i].Addr)
	}
	caddy, address := harness.ServeUDP(t, "%s", harness.Patient+routes)
	client := harness.DialUDP(t, address)
	var open []quicPeers
	for i := range 4 {
		open = append(open, shake(client, upstreams[i], i, fmt.Sprint(i, ".test")))
	}
	again := shake(client, upstreams[3], 9, "3.test")
	expectEqual(t, "the session of a second connection to one upstream", again.via, open[3].via)
	client.Send(newQUIC(10).Hello(helloFor("unknown.test"), 2000)...)
	caddy.WaitMetric(1, "closes_total", `cause="no_route"`)

	expectAtEach := func() {
		t.Helper()
		late := (&firstbytes.QUIC{Destination: "unknown-id", KeysFrom: "first-000"}).Initial("\x01", quicwire.MinInitialDatagram)
		unknown := []string{firstbytes.Short("unknown-id", "1"), late, firstbytes.Short("unknown-id", "2")}
		client.Send(unknown...)
		for _, c := range open {
			c.upstream.Expect(unknown...)
		}
		for _, c := range append(open, again) {
			c.ping(t)
		}
	}
	expectAtEach()

	open = append(open[1:], shake(client, upstreams[4], 4, "4.test"))
	caddy.WaitMetric(1, "closes_total", `cause="evicted"`)
	expectAtEach()
}

func TestQUICIsRoutedAfreshBesideASessionOfSomethingElse(t *testing.T) {
	t.Parallel()
	upstream := harness.ListenUDP(t, "")
	_, address := harness.ServeUDP(t, "%s", routeTo("a", "quic sni a.test", upstream.Addr)+"echo")
	client := harness.DialUDP(t, address)
	expectEqual(t, "the echo", client.Ask("other"), "other")
	shake(client, upstream, 1, "a.test").ping(t)
}

func TestQUICFollowsANewPortWithoutRedirectingTheOld(t *testing.T) {
	t.Parallel()
	pool := []*harness.UDP{harness.ListenUDP(t, ""), harness.ListenUDP(t, ""), harness.ListenUDP(t, "")}
	caddy, address := harness.ServeUDP(t, "@a quic sni a.test\nroute @a {\nproxy %s %s %s {\nlb_policy round_robin\n}\n}", pool[0].Addr, pool[1].Addr, pool[2].Addr)
	old := shake(harness.DialUDP(t, address), pool[0], 1, "a.test")
	stranger := shake(harness.DialUDP(t, address), pool[1], 2, "a.test")
	moveTo := func(c quicPeers, client *harness.UDP) quicPeers {
		t.Helper()
		packet := firstbytes.Short(c.id, "moved")
		client.Send(packet)
		c.client, c.via = client, c.upstream.Expect(packet)
		c.ping(t)
		return c
	}

	moved := moveTo(old, harness.DialUDP(t, address))
	if old.ping(t); moved.via == old.via {
		t.Fatal("the upstream sees no new path, so it cannot validate one")
	}
	moved.id = "later-one"
	moved.ping(t)
	moveTo(moved, harness.DialUDP(t, address))
	moveTo(moved, stranger.client) // a port that had another connection
	stranger.ping(t)

	// An ID is known for as long as one of its sessions lasts.
	caddy.Operate("close", "--client", "127.0.0.1")
	caddy.WaitMetric(0, "connections_open")
	harness.DialUDP(t, address).Send(firstbytes.Short(old.id, "gone"))
	caddy.WaitMetric(1, "closes_total", `cause="no_route"`)
}

func TestQUICThatMovesMeetsTheAddressRulesAgain(t *testing.T) {
	t.Parallel()
	upstream := harness.ListenUDP(t, "")
	caddy, address := harness.ServeUDP(t, "%s", routeTo("a", "quic {\nsni a.test\nremote_ip 127.0.0.1 127.0.0.2 127.0.0.4\n}", upstream.Addr))
	c := shake(harness.DialUDP(t, address), upstream, 1, "a.test")
	caddy.Operate("ban", "127.0.0.4")
	harness.ListenUDP(t, "127.0.0.4:0").SendTo(addrPort(address), firstbytes.Short(c.id, "banned"))
	caddy.WaitMetric(1, dropped)
	for _, ip := range []string{"127.0.0.3", "127.0.0.2"} {
		harness.ListenUDP(t, ip+":0").SendTo(addrPort(address), firstbytes.Short(c.id, ip))
		caddy.WaitMetric(1, "closes_total", `cause="no_route"`)
	}
	upstream.Expect(firstbytes.Short(c.id, "127.0.0.2"))
}
