//go:build linux

package pool_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddy-ioloop/ioloop/eventloop"
	_ "github.com/caddy-ioloop/ioloop/handlers/proxy"
	"github.com/caddy-ioloop/ioloop/internal/root"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
	"github.com/caddy-ioloop/ioloop/layer4/upstream"
	"github.com/caddy-ioloop/ioloop/layer4/upstream/pool"
)

func init() {
	caddy.RegisterModule(new(worldSource))
	caddy.RegisterModule(new(worldCheck))
}

// A world stands for DNS and for the upstreams' health. The source and the check "world" read it.
type world struct {
	sync.Mutex
	list     []upstream.Found
	watchers map[*func([]upstream.Found, error)]bool
	down     map[string]bool
	checks   map[string]int // that have begun
}

func worldOf(r *root.Root) *world {
	return root.Get(r, func(*root.Root) *world {
		return &world{watchers: map[*func([]upstream.Found, error)]bool{}, down: map[string]bool{}, checks: map[string]int{}}
	})
}

func (w *world) setList(list []upstream.Found) {
	w.Lock()
	defer w.Unlock()
	w.list = list
	for report := range w.watchers {
		(*report)(list, nil)
	}
}

type worldSource struct {
	upstream.SourceOptions
	world *world
}

func (*worldSource) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "ioloop.sources.world", New: func() caddy.Module { return new(worldSource) }}
}

func (s *worldSource) Provision(ctx caddy.Context) error {
	s.world = worldOf(root.Of(ctx))
	return nil
}

func (s *worldSource) Watch(ctx context.Context, report func([]upstream.Found, error)) {
	w := s.world
	w.Lock()
	defer w.Unlock()
	w.watchers[&report] = true
	report(w.list, nil)
	context.AfterFunc(ctx, func() {
		w.Lock()
		defer w.Unlock()
		delete(w.watchers, &report)
	})
}

type worldCheck struct{ world *world }

func (*worldCheck) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "ioloop.checks.world", New: func() caddy.Module { return new(worldCheck) }}
}

func (c *worldCheck) Provision(ctx caddy.Context) error {
	c.world = worldOf(root.Of(ctx))
	return nil
}

func (c *worldCheck) Start(owner eventloop.Owner, t *upstream.Target) *eventloop.Future[struct{}] {
	c.world.Lock()
	defer c.world.Unlock()
	c.world.checks[t.Address]++
	result := eventloop.NewFuture[struct{}](owner)
	if c.world.down[t.Address] {
		result.SetError(errors.New("it is switched off"))
	} else {
		result.SetResult(struct{}{})
	}
	return result
}

// A config stands for Caddy's app. It has the declared pool app, and a router for each of its servers.
type config struct {
	pools   pool.Pools
	routers []*layer4.Router
	cleanUp func()

	onActive, onRouted []func()
	t                  testing.TB
}

func (c *config) DeclaredPools() pool.Pools { return c.pools }
func (c *config) OnActive(f func())         { c.onActive = append(c.onActive, f) }
func (c *config) OnRouted(f func())         { c.onRouted = append(c.onRouted, f) }
func (c *config) OnStart(f func() error)    { must(c.t, f()) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func block(content string) directive.Line {
	return directive.Read(caddyfile.NewTestDispenser("block {\n" + content + "\n}"))
}

// load makes a config the active one.
func load(t testing.TB, r *root.Root, declared string, servers ...string) *config {
	t.Helper()
	ctx, cancel := caddy.NewContext(caddy.Context{Context: root.With(context.Background(), r)})
	c, options := &config{t: t, cleanUp: cancel}, new(upstream.Config)
	must(t, options.ReadCaddyfile(block(declared), nil))
	var err error
	c.pools, err = pool.Declare(ctx, c, map[string]*upstream.Config{"app": options})
	must(t, err)
	for i, routes := range servers {
		router := new(layer4.Router)
		must(t, router.ParseBlock(block(routes), nil))
		must(t, layer4.Host{}.ProvisionServer(ctx, router, &layer4.ServerInfo{Name: string(rune('A' + i)), App: c}))
		c.routers = append(c.routers, router)
	}
	for _, f := range c.onActive {
		f()
	}
	return c
}

// end is what Caddy does to a config that another has replaced.
func (c *config) end() {
	c.pools.Close()
	c.cleanUp()
}

// routed says that the config's last client has been routed.
func (c *config) routed() {
	for _, f := range c.onRouted {
		f()
	}
}

func eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for began := time.Now(); !condition(); time.Sleep(200 * time.Microsecond) {
		if time.Since(began) > 20*time.Second {
			t.Fatalf("waited in vain for %s", what)
		}
	}
}
