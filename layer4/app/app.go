// Package app is the Caddy app "ioloop": the servers of a config, their Caddyfile, and the wrappers for a port that sites share.
package app

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddy-ioloop/ioloop/internal/root"
	"github.com/caddy-ioloop/ioloop/internal/server"
	"github.com/caddy-ioloop/ioloop/internal/state"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/upstream"
	"github.com/caddy-ioloop/ioloop/layer4/upstream/pool"
)

const (
	appID              = "ioloop"
	defaultGracePeriod = caddy.Duration(4 * time.Second) // Caddy's systemd unit kills it after 5 s
	maxLoops           = 1024
)

func init() { caddy.RegisterModule(new(App)) }

// App serves TCP, UDP and Unix sockets on event loops.
//
// An App is one config, and does not change once it is provisioned. The loops,
// the sockets and the open connections belong to the process, and outlive it.
type App struct {
	// Servers are the listening addresses with their routes, under names of your choice.
	Servers map[string]*Server `json:"servers,omitempty"`

	// Pools are upstreams that any server or wrapper can use, by name. A reload that keeps a name keeps its pool.
	Pools map[string]*upstream.Config `json:"pools,omitempty"`

	// Loops is how many event loops new connections are spread over. Default: GOMAXPROCS.
	Loops int `json:"loops,omitempty"`

	// GracePeriod is how long open connections may go on when Caddy exits. Default: 4s.
	GracePeriod *caddy.Duration `json:"grace_period,omitempty"`

	// Cluster makes all instances with this name and one Caddy storage share their bans, drains and weights. Default: off.
	Cluster string `json:"cluster,omitempty"`

	process  *server.Process
	config   server.Config
	state    *state.Config
	names    map[string]string // the addresses of the server that has each
	pools    pool.Pools
	onStart  []func() error
	onRouted []func()
	settings []*server.Settings // of all servers and wrappers
	wrappers []*ListenerWrapper

	packetWrappers []*PacketWrapper
}

// CaddyModule implements caddy.Module.
func (*App) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: appID, New: func() caddy.Module { return new(App) }}
}

// OnStart implements layer4.App.
func (a *App) OnStart(f func() error) { a.onStart = append(a.onStart, f) }

// OnActive implements layer4.App.
func (a *App) OnActive(f func()) { a.config.OnActive = append(a.config.OnActive, f) }

// OnRouted implements layer4.App.
func (a *App) OnRouted(f func()) { a.onRouted = append(a.onRouted, f) }

func (a *App) awaitRouted() {
	if len(a.onRouted) > 0 {
		a.process.AwaitRouted(a.settings)
	}
	for _, f := range a.onRouted {
		f()
	}
}

// Provision implements caddy.Provisioner. It binds nothing and starts nothing.
func (a *App) Provision(ctx caddy.Context) error {
	switch {
	case runtime.GOOS != "linux":
		return fmt.Errorf("ioloop needs Linux's epoll, and this system is %s; use caddy-l4's layer4 app here", runtime.GOOS)
	case a.Loops < 0 || a.Loops > maxLoops:
		return fmt.Errorf("loops is %d; write a number from 1 to %d", a.Loops, maxLoops)
	case a.gracePeriod() < 0:
		return errors.New("grace_period is negative; write for example 4s")
	}
	a.process = server.Of(root.Of(ctx))
	context.AfterFunc(ctx, a.awaitRouted)
	a.config.Context, a.config.Logger = ctx, ctx.Logger()
	a.config.Loops, a.config.GracePeriod = cmp.Or(a.Loops, runtime.GOMAXPROCS(0)), a.gracePeriod()
	if err := a.provisionState(ctx); err != nil {
		return err
	}

	var err error
	a.pools, err = pool.Declare(ctx, a, a.Pools)
	if err != nil {
		return err
	}
	taken := claimsOfCaddy(ctx)
	for _, key := range slices.Sorted(maps.Keys(a.Servers)) {
		server := a.Servers[key]
		if server == nil {
			return fmt.Errorf("server %s is null; remove it", key)
		}
		if err := a.addServer(ctx, server, taken); err != nil {
			return fmt.Errorf("server %s: %w", cmp.Or(strings.Join(server.Listen, " "), key), err)
		}
	}
	a.warnOfLastingHTTP3(ctx)
	return layer4.Host{}.ExposeMetrics(ctx)
}

func (a *App) addServer(ctx caddy.Context, s *Server, taken claims) error {
	if len(s.Listen) == 0 {
		return errors.New(`there is no address; write for example "listen": [":9000"]`)
	}
	name := strings.Join(s.Listen, " ")
	var addresses []server.Address
	for _, text := range s.Listen {
		some, err := server.ParseAddresses(text)
		if err != nil {
			return err
		}
		addresses = append(addresses, some...)
	}
	addresses = withoutCovered(addresses)
	for _, address := range addresses {
		if err := taken.check(address); err != nil {
			return err
		}
		taken.add("server "+name+"; give each address to one server, once", address)
	}
	running, err := s.provision(ctx, a, s.Listen, addresses)
	a.config.Servers = append(a.config.Servers, running)
	return err
}

func (a *App) gracePeriod() time.Duration {
	if a.GracePeriod == nil {
		return time.Duration(defaultGracePeriod)
	}
	return time.Duration(*a.GracePeriod)
}

// Start implements caddy.App. It binds new addresses, but the config serves nobody until all of it has loaded.
func (a *App) Start() error {
	if err := a.process.Start(&a.config); err != nil {
		return err
	}
	for _, f := range a.onStart {
		if err := f(); err != nil {
			return err
		}
	}
	return nil
}

// Stop implements caddy.App. Open connections go on, unless Caddy is exiting.
func (a *App) Stop() error {
	a.process.Release(&a.config)
	if caddy.Exiting() && a.stopWrappers() && a.stopPacketWrappers() {
		a.process.Drain()
	}
	a.process.State.Release(a.state) // last, since a cluster waits for this instance's connections until then
	return nil
}

// Cleanup implements caddy.CleanerUpper. It may come without Start or Stop.
func (a *App) Cleanup() error {
	a.pools.Close()
	if a.process != nil {
		a.process.Release(&a.config)
		a.process.State.Release(a.state)
	}
	return nil
}

var (
	_ layer4.App         = (*App)(nil)
	_ caddy.App          = (*App)(nil)
	_ caddy.Provisioner  = (*App)(nil)
	_ caddy.CleanerUpper = (*App)(nil)
)
