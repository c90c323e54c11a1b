package pool

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/caddyserver/caddy/v2"
	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/loglimit"
	"github.com/caddy-ioloop/ioloop/internal/root"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
	"github.com/caddy-ioloop/ioloop/layer4/upstream"
	"github.com/caddy-ioloop/ioloop/layer4/upstream/internal/health"
	"github.com/caddy-ioloop/ioloop/layer4/upstream/internal/preconnect"
	"github.com/caddy-ioloop/ioloop/layer4/upstream/internal/queue"
	"github.com/caddy-ioloop/ioloop/layer4/upstream/internal/sticky"
)

// A Pool is the upstreams that a config gives one handler, or gives a name. All loops share it.
// Once a reload has replaced a declared pool, it stands for the new one.
type Pool struct {
	registry *Registry
	place    Place
	plan     *upstream.Plan
	config   *upstream.Config // the plan's
	users    []Place          // of a declared pool

	listed []*member // those that the config names
	feeds  []*feed
	log    *zap.Logger
	keeper *preconnect.Keeper // nil without preconnect

	live     *livePool // from when its config is active
	phase    atomic.Int32
	census   [health.Networks]census
	election election

	availability sync.Mutex
	exhausted    [health.Networks]bool // as last logged
}

// These are a Pool's phases, in order. They change under the registry's lock.
const (
	provisioned int32 = iota
	joining
	running
	retired // its config has gone, and some of that config's clients may still come
	stopped
)

// A livePool is what a declared pool keeps through reloads. A handler's own pool has one to itself.
type livePool struct {
	snapshot atomic.Pointer[snapshot]
	changes  atomic.Uint64 // of the snapshot, or of a member's state
	searches atomic.Int64  // that are waiting or dialling
	queue    queue.Queue
	sticky   *sticky.Table // nil unless it is declared

	configs int // that may still send it clients; guarded by the registry's lock
}

// A Place names a pool: a declared one by its name, and any other by its handler's server and route.
type Place struct {
	Pool   string `json:"pool,omitempty"`
	Server string `json:"server"`
	Route  string `json:"route"`
}

func (p Place) String() string {
	if p.Pool != "" {
		return "pool " + p.Pool
	}
	return "server " + p.Server + ", route " + p.Route
}

func (p Place) compare(other Place) int {
	return cmp.Or(cmp.Compare(p.Server, other.Server), cmp.Compare(p.Route, other.Route), cmp.Compare(p.Pool, other.Pool))
}

func (p Place) logFields() []zap.Field {
	if p.Pool != "" {
		return []zap.Field{zap.String("pool", p.Pool)}
	}
	return []zap.Field{zap.String("server", p.Server), zap.String("route", p.Route)}
}

func placeOf(ctx caddy.Context) Place {
	server, route := layer4.PlaceOf(ctx)
	return Place{Server: server, Route: route}
}

// New is for a handler's Provision, and Close for its Cleanup. It changes nothing in the process, since the config may yet fail.
func New(ctx caddy.Context, config upstream.Config) (*Pool, error) {
	app, err := layer4.AppOf(ctx)
	if err != nil {
		return nil, err
	}
	plan, err := upstream.Compile(ctx, config)
	if err != nil {
		return nil, err
	}
	return newPool(ctx, app, placeOf(ctx), plan), nil
}

// Pools are a config's declared pools, by name.
type Pools map[string]*Pool

// Declare is for the app's Provision, and Close for its Cleanup.
func Declare(ctx caddy.Context, app layer4.App, configs map[string]*upstream.Config) (Pools, error) {
	pools := Pools{}
	for _, name := range slices.Sorted(maps.Keys(configs)) {
		if err := upstream.CheckPoolName(name); err != nil {
			return nil, err
		}
		plan, err := upstream.CompileDeclared(ctx, *cmp.Or(configs[name], new(upstream.Config)))
		if err != nil {
			return nil, fmt.Errorf("pool %s: %w", name, err)
		}
		pools[name] = newPool(ctx, app, Place{Pool: name}, plan)
	}
	return pools, nil
}

// Close closes each pool.
func (pools Pools) Close() {
	for _, p := range pools {
		p.Close()
	}
}

// Declared is for the Provision of a handler that uses a declared pool. The handler must not close it.
func Declared(ctx caddy.Context, name string) (*Pool, error) {
	app, err := layer4.AppOf(ctx)
	if err != nil {
		return nil, err
	}
	var pools Pools
	if declarer, ok := app.(interface{ DeclaredPools() Pools }); ok {
		pools = declarer.DeclaredPools()
	}
	p := pools[name]
	if len(pools) == 0 {
		return nil, fmt.Errorf("there is no pool %q; declare it in the ioloop block, as in pool %s 10.0.0.1:5432", name, name)
	}
	if p == nil {
		return nil, fmt.Errorf("there is no pool %q; %s", name, directive.Suggest(name, slices.Collect(maps.Keys(pools))))
	}
	p.users = append(p.users, placeOf(ctx))
	if err := p.plan.Use(ctx); err != nil {
		return nil, fmt.Errorf("pool %s: %w", name, err)
	}
	return p, nil
}

func newPool(ctx caddy.Context, app layer4.App, place Place, plan *upstream.Plan) *Pool {
	p := &Pool{registry: Of(root.Of(ctx)), place: place, plan: plan, config: &plan.Config}
	p.log = layer4.Log().With(loglimit.Topic(place.String() + " has had more changes of health than are logged")).With(place.logFields()...)
	for _, b := range plan.Listed {
		p.listed = append(p.listed, &member{pool: p, Blueprint: b})
	}
	for _, f := range plan.Feeds {
		p.feeds = append(p.feeds, &feed{Feed: f, pool: p, byFound: map[upstream.Found]*member{}})
	}
	if p.config.Transparent {
		app.OnStart(p.checkTransparent)
	}
	if p.config.Preconnect != nil {
		p.keeper = preconnect.Of(root.Of(ctx))
		app.OnStart(p.keeper.Start)
	}
	app.OnStart(p.registry.lab.Start)
	app.OnActive(func() { p.registry.start(p) })
	app.OnRouted(func() { p.registry.routed(p) })
	return p
}

func (p *Pool) checkTransparent() error {
	if err := eventloop.CheckTransparent(); err != nil {
		return fmt.Errorf("%v: transparent needs the capability CAP_NET_ADMIN (%w); "+
			"give it to Caddy, for example with AmbientCapabilities=CAP_NET_ADMIN in its systemd unit", p.place, err)
	}
	return nil
}

// Close says that the pool's config has gone. The pool serves on until that config's last client has an upstream. It may be nil.
func (p *Pool) Close() {
	if p != nil {
		p.registry.retire(p)
	}
}

// Replaced reports whether the pool's config has gone.
func (p *Pool) Replaced() bool { return p.phase.Load() >= retired }

// Pins reports whether the pool keeps each client with one upstream, by sticky or by hashing.
func (p *Pool) Pins() bool { return p.config.Sticky != nil || p.plan.Traits.Hashed }

// Describe returns a line for each upstream and source, as they would be for a client. The pool need not have started.
func (p *Pool) Describe(c *layer4.Client) []string { return p.plan.Describe(c) }

// servedNetworks has TCP for a pool that nothing uses.
func (p *Pool) servedNetworks() []network {
	switch p.plan.Networks {
	case layer4.Datagrams:
		return []network{udp}
	case layer4.Streams | layer4.Datagrams:
		return []network{tcp, udp}
	}
	return []network{tcp}
}

// placeFor tells the UDP side of a handler's own pool from its TCP side, if it has both.
func (p *Pool) placeFor(n network) Place {
	place := p.place
	if n == udp && p.plan.Networks&layer4.Streams != 0 && place.Pool == "" {
		place.Route += "/udp"
	}
	return place
}

// changed is called, from any goroutine, after the snapshot or a member's state has changed.
func (p *Pool) changed(improved bool) {
	if p.phase.Load() == joining {
		return
	}
	p.live.changes.Add(1)
	p.live.queue.CallAll(improved)
	p.keeper.Wake()
	p.callElection()
	p.logAvailability()
}

func (p *Pool) logAvailability() {
	p.availability.Lock()
	defer p.availability.Unlock()
	awaiting := p.live.snapshot.Load().awaited != nothingAwaited
	for _, n := range p.servedNetworks() {
		undecided := awaiting || p.census[n].hasAny(1<<checking)
		exhausted := !p.census[n].hasAny(1<<available) && (p.exhausted[n] || !undecided)
		if exhausted == p.exhausted[n] {
			continue
		}
		p.exhausted[n] = exhausted
		place := p.placeFor(n)
		fields := append(place.logFields(), zap.String("network", [...]string{tcp: "tcp", udp: "udp"}[n]))
		switch {
		case p.phase.Load() != running:
		case exhausted:
			layer4.Log().Warn(place.String()+" has no available upstream", fields...)
		default:
			layer4.Log().Info(place.String()+" has an available upstream again", fields...)
		}
	}
}
