package server

import (
	"fmt"
	"slices"
	"time"

	"github.com/caddyserver/caddy/v2"
	"go.uber.org/zap"
)

// pollInterval is for the one wait of which Caddy tells nothing: for a config to become active.
const pollInterval = 2 * time.Millisecond

// A Config is what one of Caddy's configs asks of the process.
type Config struct {
	Context     caddy.Context
	Logger      *zap.Logger
	Loops       int
	GracePeriod time.Duration
	Servers     []*Server // those with sockets of their own
	All         []*Server // with the wrappers
	OnActive    []func()

	sockets map[*socket]*Server
}

// Start binds a config's new addresses. It serves nobody until Caddy has made it the current config.
func (p *Process) Start(config *Config) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.startWorkers(config.Loops); err != nil {
		return err
	}
	p.hookExit()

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
			s, err := p.openSocket(config.Context, address, config.Loops)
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
func (p *Process) share(config *Config) {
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

func (p *Process) use(config *Config, s *socket, server *Server) {
	s.users++
	config.sockets[s] = server
	if config == p.active {
		s.giveTo(server)
	}
}

// awaitActivation is for a config that has no predecessor whose Stop would activate it.
func (p *Process) awaitActivation(config *Config) {
	for config.Context.Err() == nil {
		p.mu.Lock()
		p.activate()
		activated := p.active == config
		p.mu.Unlock()
		if activated {
			return
		}
		time.Sleep(pollInterval)
	}
}

// ActivateCurrent returns once Caddy's current config is the active one. The first config becomes that
// a moment after Caddy says that it has started, and a later one when the old app stops, in any order with the others.
func (p *Process) ActivateCurrent() {
	if !caddy.Exiting() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.activate()
	}
}

// activate gives the sockets to the config that Caddy has made its current one, if that is new.
func (p *Process) activate() {
	current := caddy.ActiveContext()
	i := slices.IndexFunc(p.started, func(config *Config) bool {
		return current.Context != nil && config.Context.Done() == current.Done()
	})
	if i < 0 || p.started[i] == p.active {
		return
	}
	config := p.started[i]
	p.active, p.gracePeriod = config, config.GracePeriod
	p.logs.SetTarget(config.Logger)
	p.useWorkers(config.Loops)
	p.noteHostAddrs()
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

// Release closes the sockets that no other config uses. It may be called more than once, and without Start.
func (p *Process) Release(config *Config) {
	p.mu.Lock()
	defer p.mu.Unlock()
	i := slices.Index(p.started, config)
	if i < 0 {
		return
	}
	p.started = slices.Delete(p.started, i, i+1)
	p.activate() // now, so that `caddy reload` returns with the new config serving
	if p.active == config {
		p.active = nil
		if !caddy.Exiting() {
			p.logs.SetTarget(nil)
		}
	}
	closedUDP := false
	for s := range config.sockets {
		s.users--
		if s.users == 0 {
			s.close()
			delete(p.sockets, s.endpoint)
			closedUDP = closedUDP || s.endpoint.udp
		}
	}
	if closedUDP { // their loops close them, and a new socket must not join a group that is about to shrink
		p.eachWorker(func(w *Worker) { w.Do(func() {}) })
	}
}

// Servers returns the servers of the active config, wrappers included. Do not change them.
func (p *Process) Servers() []*Server {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.active == nil {
		return nil
	}
	return p.active.All
}
