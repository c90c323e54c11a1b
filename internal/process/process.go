// Package process holds what outlives a config: the loops, the listening sockets, the open
// connections with their counts, and the logs. It is the host of package layer4.
package process

import (
	"context"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/caddyserver/caddy/v2"
	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/layer4"
)

// pollInterval is for the one wait of which Caddy tells nothing: for a config to become active.
const pollInterval = 2 * time.Millisecond

func init() { layer4.SetHost(host{}) }

type host struct{}

func (host) Loops() []*eventloop.Loop { return *loopsInUse.Load() }
func (host) Log() *zap.Logger         { return logger }

// A Config is what one of Caddy's configs asks of the process.
type Config struct {
	Context     caddy.Context
	Logger      *zap.Logger
	Loops       int
	GracePeriod time.Duration
	Servers     []*Server // those with sockets of their own
	OnActive    []func()

	sockets map[*socket]*Server
}

// Start binds the config's new addresses. It serves nobody until Caddy has made it the current config.
func (config *Config) Start() error { return process.start(config) }

// Release closes the sockets that no other config uses. It may be called more than once, and without Start.
func (config *Config) Release() { process.release(config) }

// process moves the sockets from one config to the next. No loop ever takes its lock.
var process = lifecycle{sockets: map[endpoint]*socket{}}

type lifecycle struct {
	sync.Mutex
	sockets map[endpoint]*socket
	handed  map[endpoint][]*os.File // by an upgrade, for the first config
	started []*Config               // and not released
	active  *Config

	gracePeriod time.Duration // of the last active config
	exitAt      time.Time
	exitHook    sync.Once
}

func (p *lifecycle) start(config *Config) error {
	p.Lock()
	defer p.Unlock()
	if err := startWorkers(config.Loops); err != nil {
		return err
	}
	logs.queue() // starts its goroutine now, and not at the first warning, where it would look like a leak
	// This is for connections that outlive the last config to have had this app, and for those that Drain leaves.
	p.exitHook.Do(func() { caddy.OnExit(func(context.Context) { p.drain() }) })

	if err := p.adoptHanded(config.Loops); err != nil {
		return err
	}
	p.started = append(p.started, config)
	config.sockets = map[*socket]*Server{}
	p.share(config)
	p.closeUnused()
	defer p.share(p.active)
	for _, server := range config.Servers {
		for _, address := range server.Addresses {
			if p.sockets[address.endpoint] != nil {
				continue
			}
			s, err := openSocket(config.Context, address, config.Loops)
			if err != nil {
				return fmt.Errorf("server %s: %w", server.Name, err)
			}
			p.sockets[address.endpoint] = s
			p.use(config, s, server)
		}
	}
	go p.awaitActivation(config)
	return nil
}

// share makes a config a user of every open socket that one of its addresses
// covers. The kernel gives the clients of 127.0.0.1:80 to that socket even while
// :80 is open, so whichever config opened it, closing it would lose some.
func (p *lifecycle) share(config *Config) {
	if config == nil {
		return
	}
	byPort := map[uint][]*socket{}
	for _, s := range p.sockets {
		byPort[s.endpoint.port] = append(byPort[s.endpoint.port], s)
	}
	for _, server := range config.Servers {
		for _, address := range server.Addresses {
			for _, s := range byPort[address.endpoint.port] {
				if config.sockets[s] == nil && address.endpoint.covers(s.endpoint) {
					p.use(config, s, server)
				}
			}
		}
	}
}

func (p *lifecycle) use(config *Config, s *socket, server *Server) {
	s.users++
	config.sockets[s] = server
	if config == p.active {
		s.giveTo(server)
	}
}

// awaitActivation is for a config that has no predecessor whose Stop would activate it.
func (p *lifecycle) awaitActivation(config *Config) {
	for config.Context.Err() == nil {
		p.Lock()
		p.activate()
		activated := p.active == config
		p.Unlock()
		if activated {
			return
		}
		time.Sleep(pollInterval)
	}
}

// activate gives the sockets to the config that Caddy has made its current one, if that is new.
func (p *lifecycle) activate() {
	current := caddy.ActiveContext()
	i := slices.IndexFunc(p.started, func(config *Config) bool {
		return current.Context != nil && config.Context.Done() == current.Done()
	})
	if i < 0 || p.started[i] == p.active {
		return
	}
	config := p.started[i]
	p.active, p.gracePeriod = config, config.GracePeriod
	logTarget.Store(config.Logger)
	useWorkers(config.Loops)
	noteHostAddrs()
	for _, f := range config.OnActive {
		f()
	}
	for s, server := range config.sockets {
		s.giveTo(server)
	}
	for _, server := range config.Servers {
		for _, address := range server.Addresses {
			if err := address.applyPermissions(); err != nil {
				config.Logger.Error("cannot set a socket's permissions", zap.Error(err))
			}
		}
	}
}

func (p *lifecycle) release(config *Config) {
	p.Lock()
	defer p.Unlock()
	i := slices.Index(p.started, config)
	if i < 0 {
		return
	}
	p.started = slices.Delete(p.started, i, i+1)
	p.activate() // now, so that `caddy reload` returns with the new config serving
	if p.active == config {
		p.active = nil
		if !caddy.Exiting() {
			logTarget.Store(nil)
		}
	}
	closedUDP := false
	for s := range config.sockets {
		if s.users--; s.users == 0 {
			s.close()
			delete(p.sockets, s.endpoint)
			closedUDP = closedUDP || s.endpoint.udp
		}
	}
	if closedUDP { // their loops close them, and a new socket must not join a group that is about to shrink
		eachWorker(func(w *worker) { w.do(func() {}) })
	}
}
