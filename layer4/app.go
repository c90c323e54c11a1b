package layer4

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"time"

	"github.com/caddyserver/caddy/v2"
	"go.uber.org/zap"
)

const (
	appID              = "ioloop"
	defaultGracePeriod = caddy.Duration(8 * time.Second)
	maxLoops           = 1024
)

func init() { caddy.RegisterModule(new(App)) }

// App serves TCP and Unix sockets on event loops.
//
// An App is one config, and does not change once it is provisioned. The loops,
// the sockets and the open connections belong to the process, and outlive it.
type App struct {
	// Servers are the listening addresses with their routes, under names of your choice.
	Servers map[string]*Server `json:"servers,omitempty"`

	// Loops is how many event loops new connections are spread over. Default: GOMAXPROCS.
	Loops int `json:"loops,omitempty"`

	// GracePeriod is how long open connections may go on when Caddy exits. Default: 8s.
	GracePeriod *caddy.Duration `json:"grace_period,omitempty"`

	ctx      caddy.Context
	logger   *zap.Logger
	onStart  []func() error
	onActive []func()
	sockets  map[*socket]*Server
	wrappers []*ListenerWrapper
}

// CaddyModule implements caddy.Module.
func (*App) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: appID, New: func() caddy.Module { return new(App) }}
}

// AppOf returns the app of the config that is being provisioned.
func AppOf(ctx caddy.Context) (*App, error) {
	app, err := ctx.App(appID)
	if err != nil {
		return nil, err
	}
	return app.(*App), nil
}

// OnStart has f run when the config starts, which under `caddy validate` is
// never. An error fails the config. Call it from a module's Provision.
func (a *App) OnStart(f func() error) { a.onStart = append(a.onStart, f) }

// OnActive has f run once all of Caddy's config has loaded, just before it gets
// its first connection. On a reload that is before the old config's Cleanup. For
// a config that fails, f never runs. Call it from a module's Provision.
func (a *App) OnActive(f func()) { a.onActive = append(a.onActive, f) }

// Provision implements caddy.Provisioner. It binds nothing and starts nothing.
func (a *App) Provision(ctx caddy.Context) error {
	a.ctx, a.logger = ctx, ctx.Logger()
	switch {
	case runtime.GOOS != "linux":
		return fmt.Errorf("ioloop needs Linux's epoll, and this system is %s; use caddy-l4's layer4 app here", runtime.GOOS)
	case a.Loops < 0 || a.Loops > maxLoops:
		return fmt.Errorf("loops is %d; write a number from 1 to %d", a.Loops, maxLoops)
	case a.gracePeriod() < 0:
		return errors.New("grace_period is negative; write for example 8s")
	}
	a.Loops = cmp.Or(a.Loops, runtime.GOMAXPROCS(0))

	taken := caddysClaims(ctx)
	for _, key := range slices.Sorted(maps.Keys(a.Servers)) {
		server := a.Servers[key]
		if server == nil {
			return fmt.Errorf("server %s is null; remove it", key)
		}
		if err := provisionServer(ctx, server, taken); err != nil {
			return fmt.Errorf("server %s: %w", cmp.Or(server.name, key), err)
		}
	}
	return ExposeMetrics(ctx)
}

func provisionServer(ctx caddy.Context, server *Server, taken claims) error {
	if err := server.provisionAddresses(); err != nil {
		return err
	}
	for _, address := range server.addresses {
		if err := taken.check(address); err != nil {
			return err
		}
		taken.add("server "+server.name+"; give each address to one server, once", address)
	}
	return server.provision(ctx)
}

func (a *App) gracePeriod() time.Duration {
	if a.GracePeriod == nil {
		return time.Duration(defaultGracePeriod)
	}
	return time.Duration(*a.GracePeriod)
}

// Start implements caddy.App. It binds new addresses, but the config serves nobody until all of it has loaded.
func (a *App) Start() error {
	if err := process.start(a); err != nil {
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
	process.release(a)
	if caddy.Exiting() && a.stopWrappers() {
		process.drain()
	}
	return nil
}

// Cleanup implements caddy.CleanerUpper. It may come without Start or Stop.
func (a *App) Cleanup() error {
	process.release(a)
	return nil
}

var (
	_ caddy.App          = (*App)(nil)
	_ caddy.Provisioner  = (*App)(nil)
	_ caddy.CleanerUpper = (*App)(nil)
)
