package upstream

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/caddyserver/caddy/v2"
	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/names"
	"github.com/caddy-ioloop/ioloop/internal/resolve"
	"github.com/caddy-ioloop/ioloop/internal/root"
	"github.com/caddy-ioloop/ioloop/layer4"
)

// A Pool is the upstreams that one handler chooses from. All loops share it.
type Pool struct {
	config Config
	Place
	datagrams bool // its clients are UDP sessions

	listed    []*entry // those that the config names
	sources   []*source
	policy    *policy
	allowed   HostPatterns
	resolvers resolve.Servers
	names     *names.Cache
	hasUDP    bool

	snapshot atomic.Pointer[snapshot]
	index    atomic.Pointer[index] // follows the snapshot and its health, a little later
	changes  atomic.Uint64
	indexing atomic.Bool
	queue    queue
	replies  atomic.Int32 // mayOnlyListen, onlyListen or sendReplies

	outdated  atomic.Bool   // it has left the registry, and its checks or sources have stopped
	revival   *Pool         // its latest copy; guarded by the registry's lock
	revivedAt time.Duration // if it is such a copy

	healthLog *limitedLog // apart, so that its timer does not keep the pool alive
}

// A Place says which handler a pool belongs to.
type Place struct {
	Server string `json:"server"`
	Route  string `json:"route"`
}

func (p Place) String() string { return "server " + p.Server + ", route " + p.Route }

func (p Place) logFields() []zap.Field {
	return []zap.Field{zap.String("server", p.Server), zap.String("route", p.Route)}
}

// A snapshot is a pool's membership. It does not change.
type snapshot struct {
	entries []*entry
	// awaited is the best rank that a source which has not answered could bring, or unusableRank.
	awaited rank
}

// NewPool is for a handler's Provision. It leaves the process's state alone, since the config may yet fail.
func NewPool(ctx caddy.Context, config Config) (*Pool, error) { return newPool(ctx, config, false) }

func newPool(ctx caddy.Context, config Config, datagrams bool) (*Pool, error) {
	if len(config.Upstreams)+len(config.Dynamic) == 0 || slices.Contains(config.Upstreams, nil) {
		return nil, errors.New("needs an upstream; write for example proxy 127.0.0.1:8080")
	}
	p := &Pool{config: config, datagrams: datagrams, names: names.Of(root.Of(ctx))}
	p.Server, p.Route = layer4.PlaceOf(ctx)
	p.queue.interval = config.LoadBalancing.tryInterval()
	if err := p.provisionOptions(ctx); err != nil {
		return nil, err
	}
	if err := p.provisionNetworks(layer4.NetworksOf(ctx)); err != nil {
		return nil, err
	}
	p.healthLog = &limitedLog{summary: p.String() + " has had more changes of health than are logged", fields: p.logFields()}
	for _, u := range config.Upstreams {
		e, err := u.compile(ctx, p)
		if err != nil {
			return nil, fmt.Errorf("upstream %s: %w", strings.Join(u.Dial, " "), err)
		}
		p.listed = append(p.listed, e)
	}
	if err := p.loadSources(ctx); err != nil {
		return nil, err
	}
	if err := p.refuseUnusedOptions(); err != nil {
		return nil, err
	}

	app, err := layer4.AppOf(ctx)
	if err != nil {
		return nil, err
	}
	if config.Transparent {
		app.OnStart(p.checkTransparent)
	}
	app.OnStart(startFirstTestLoop)
	app.OnActive(func() { registry.join(p) })
	return p, nil
}

func (p *Pool) checkTransparent() error {
	if err := eventloop.CheckTransparent(); err != nil {
		return fmt.Errorf("%v: transparent needs the capability CAP_NET_ADMIN (%w); "+
			"give it to Caddy, for example with AmbientCapabilities=CAP_NET_ADMIN in its systemd unit", p.Place, err)
	}
	return nil
}

// Close is for a handler's Cleanup, and may be called on a nil Pool. Open connections, and clients that are waiting, go on.
func (p *Pool) Close() { registry.leave(p) }

// takeSnapshot is called with the registry's lock.
func (p *Pool) takeSnapshot() {
	s := &snapshot{entries: slices.Clone(p.listed), awaited: unusableRank}
	for _, source := range p.sources {
		if s.entries = append(s.entries, source.entries...); !source.answered {
			s.awaited = min(s.awaited, rank(2*source.model.priority))
		}
	}
	p.snapshot.Store(s)
}

// changed is called, from any goroutine, after the membership or an entry's rank has changed.
func (p *Pool) changed() {
	if p.changes.Add(1); !p.indexing.Swap(true) {
		go p.reindex()
	}
}

// indexPause, times what an index took to build, is left before the next, so that a storm of changes costs little.
const indexPause = 10

func (p *Pool) reindex() {
	for {
		began, before := now(), p.index.Load()
		x := p.buildIndex(before)
		p.index.Store(x)
		p.queue.callAll(x.available > before.available)
		p.reportAvailability(before, x)
		time.Sleep(indexPause * (now() - began))

		p.indexing.Store(false)
		if p.changes.Load() == x.changes || p.indexing.Swap(true) {
			return
		}
	}
}

func (p *Pool) reportAvailability(before, x *index) {
	switch {
	case x.exhausted && !before.exhausted:
		layer4.Log().Warn(p.String()+" has no available upstream", p.logFields()...)
	case before.exhausted && !x.exhausted:
		layer4.Log().Info(p.String()+" has an available upstream again", p.logFields()...)
	}
}
