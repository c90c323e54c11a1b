//go:build linux

package layer4_test

import (
	"encoding/json"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"testing"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/firstbytes"
	"github.com/caddy-ioloop/ioloop/internal/looptest"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
	"github.com/caddy-ioloop/ioloop/layer4/layer4test"
	_ "github.com/caddy-ioloop/ioloop/layer4/matchers"
)

func init() {
	caddy.RegisterModule(new(mark))
	caddy.RegisterModule(new(askEach))
}

// mark is a handler that notes which route was taken.
type mark struct{ Route int }

func (*mark) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "ioloop.handlers.mark", New: func() caddy.Module { return new(mark) }}
}

func (m *mark) Handle(c *layer4.Conn) {
	c.SetValue(mark{}, m.Route)
	c.Close()
}

// askEach is a matcher that notes which route should be taken. It waits for all the input, and uses no index.
type askEach struct {
	Routes [][]caddy.ModuleMap
	sets   []layer4.MatcherSets
}

func (*askEach) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "ioloop.matchers.ask_each", New: func() caddy.Module { return new(askEach) }}
}

func (a *askEach) Provision(ctx caddy.Context) error {
	for _, route := range a.Routes {
		sets, err := layer4.LoadMatcherSets(ctx, route)
		if a.sets = append(a.sets, sets); err != nil {
			return err
		}
	}
	return nil
}

func (a *askEach) Match(c *layer4.Client, peeked []byte) layer4.Verdict {
	if !c.SawEOF() {
		return layer4.NeedMore
	}
	if i := slices.IndexFunc(a.sets, func(sets layer4.MatcherSets) bool { return sets.Match(c, peeked) == layer4.Yes }); i >= 0 {
		c.SetValue(mark{}, i+1)
	}
	return layer4.No
}

func parseSet(t *testing.T, text string) caddy.ModuleMap {
	set, err := layer4.ParseMatcherSet(directive.Read(caddyfile.NewTestDispenser("@name " + text)))
	if err != nil {
		t.Fatal(err)
	}
	return set
}

func provision(t *testing.T, routes ...*layer4.Route) (*layer4.Router, error) {
	ctx, cancel := caddy.NewContext(caddy.Context{Context: t.Context()})
	t.Cleanup(cancel)
	router := &layer4.Router{Routes: routes, MatchingTimeout: caddy.Duration(looptest.Patience)}
	return router, layer4.Host{}.ProvisionServer(ctx, router, new(layer4.ServerInfo))
}

// A routeFinder sends input through a router, over a socket.
type routeFinder struct {
	t        *testing.T
	loop     *eventloop.Loop
	path     string
	accepted eventloop.Queue[*eventloop.Stream]
}

func newRouteFinder(t *testing.T) *routeFinder {
	f := &routeFinder{t: t, loop: looptest.Start(t), path: filepath.Join(t.TempDir(), "s")}
	looptest.Do(t, f.loop, func() {
		if _, err := eventloop.Listen(f.loop, "unix", f.path, func(s *eventloop.Stream) { f.accepted.Put(f.loop, s) }); err != nil {
			t.Error(err)
		}
	})
	return f
}

// routeOf returns the mark that input gets when it arrives in pieces that end at the given offsets, and then ends.
func (f *routeFinder) routeOf(routes []*layer4.Route, input []byte, ends []int) any {
	router, err := provision(f.t, routes...)
	if err != nil {
		f.t.Fatal(err)
	}
	send := func(co *eventloop.Coroutine) (any, error) {
		client, err := eventloop.Dialer{}.Dial(co, "unix", f.path).Await(co)
		if err != nil {
			return nil, err
		}
		stream, _ := f.accepted.Get(co).Await(co)
		c, sent := layer4test.NewConn(stream, "192.0.2.1:1000"), 0
		router.Handle(c)
		for _, end := range append(ends, -1) {
			if end < 0 {
				client.CloseWrite()
			} else {
				client.Write(input[sent:end])
			}
			for sent = end; !c.Closed() && c.BytesIn() != int64(end); {
				eventloop.Sleep(co, 0).Await(co)
			}
			if c.Closed() {
				break
			}
		}
		return c.Value(mark{}), nil
	}
	route, err := looptest.Await(f.t, f.loop, func() *eventloop.Future[any] { return eventloop.Go(f.loop, send) })
	if err != nil {
		f.t.Fatal(err)
	}
	return route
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
	finder, random := newRouteFinder(t), rand.New(rand.NewPCG(1, 2))
	for range 1500 {
		var routes []*layer4.Route
		var reference askEach
		described := make([][]string, 6)
		for i := range described {
			route := &layer4.Route{HandlersRaw: []json.RawMessage{caddyconfig.JSONModuleObject(mark{i + 1}, "handler", "mark", nil)}}
			for _, pick := range random.Perm(len(texts))[:1+random.IntN(2)] {
				route.MatchersRaw, described[i] = append(route.MatchersRaw, parseSet(t, texts[pick])), append(described[i], texts[pick])
			}
			routes, reference.Routes = append(routes, route), append(reference.Routes, route.MatchersRaw)
		}
		askingEach := []*layer4.Route{{MatchersRaw: []caddy.ModuleMap{{"ask_each": caddyconfig.JSON(reference, nil)}}}}
		input := []byte(inputs[random.IntN(len(inputs))])
		if random.IntN(4) == 0 {
			input = input[:random.IntN(len(input))]
		}
		var ends []int
		for end := 0; end < len(input); ends = append(ends, end) {
			end = min(len(input), end+1+random.IntN(1<<random.IntN(10)))
		}
		if got, want := finder.routeOf(routes, input, ends), finder.routeOf(askingEach, input, []int{len(input)}); got != want {
			t.Fatalf("%.40q cut at %v took route %v of %q, want %v", input, ends, got, described, want)
		}
	}
}
