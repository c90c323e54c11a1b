package layer4_test

import (
	"math/rand/v2"
	"net/netip"
	"testing"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/firstbytes"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
	_ "github.com/caddy-ioloop/ioloop/layer4/matchers"
)

func loadSets(t *testing.T, texts ...string) layer4.MatcherSets {
	t.Helper()
	raw := make([]caddy.ModuleMap, len(texts))
	for i, text := range texts {
		var err error
		if raw[i], err = layer4.ParseMatcherSet(directive.Read(caddyfile.NewTestDispenser("@name " + text))); err != nil {
			t.Fatal(err)
		}
	}
	ctx, cancel := caddy.NewContext(caddy.Context{Context: t.Context()})
	t.Cleanup(cancel)
	sets, err := layer4.LoadMatcherSets(ctx, raw)
	if err != nil {
		t.Fatal(err)
	}
	return sets
}

func TestAnyRoutesChooseAlikeHoweverTheInputIsCut(t *testing.T) {
	texts := []string{
		"tls", "tls sni a.test", "tls sni b.test a.test", "tls sni *.test", `tls sni ""`, "tls alpn h2", "tls not sni a.test",
		"http", "http host a.test", "ssh", "postgres", "proxy_protocol", "regexp ^SSH-2 9", "regexp 01 8 hex", "regexp a 5000",
		"remote_ip 10.0.0.1", "not ssh", "not tls sni b.test", "vars {l4.http.host} b.test", "vars {l4.tls.server_name} b.test",
		"{\ntls sni_regexp ^(.)\nvars {tls.regexp.1} b\n}", "{\nregexp ^G 1\nnot http path /\n}", "{\nssh\nremote_ip 192.0.2.1\n}",
	}
	inputs := []string{
		firstbytes.Hello("a.test", "h2"), firstbytes.InRecords(firstbytes.Hello("B.test"), 7), firstbytes.Hello(""),
		firstbytes.HTTP1("a.test", "/"), firstbytes.HTTP1("b.test", "/b"), firstbytes.HTTP2("b.test", "/"),
		firstbytes.SSH, firstbytes.PostgresStartup, firstbytes.ProxyV1, firstbytes.ProxyV2,
	}
	newConn := func() *layer4.Conn {
		c := &layer4.Conn{Stream: new(eventloop.Stream)}
		c.SetAddrs(netip.MustParseAddrPort("192.0.2.1:1000"), netip.MustParseAddrPort("192.0.2.2:443"))
		return c
	}
	sets, random := loadSets(t, texts...), rand.New(rand.NewPCG(1, 2))
	for range 10_000 {
		routes, described := make([]layer4.MatcherSets, 6), make([][]string, 6)
		for i := range routes {
			for _, pick := range random.Perm(len(sets))[:1+random.IntN(2)] {
				routes[i], described[i] = append(routes[i], sets[pick]), append(described[i], texts[pick])
			}
		}
		input := []byte(inputs[random.IntN(len(inputs))])
		if random.IntN(4) == 0 {
			input = input[:random.IntN(len(input))]
		}
		var ends []int
		for end := 0; end < len(input); ends = append(ends, end) {
			end = min(len(input), end+1+random.IntN(1<<random.IntN(10)))
		}
		if got, want := layer4.RouteOf(newConn(), routes, input, ends), layer4.RouteByAskingEach(newConn(), routes, input); got != want {
			t.Fatalf("%.40q cut at %v took route %d of %q, want %d", input, ends, got, described, want)
		}
	}
}
