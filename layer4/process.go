package layer4

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/caddyserver/caddy/v2"
	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/eventloop"
)

// pollInterval is for the two waits of which nothing tells us: a config becoming active, and the drain at exit.
const pollInterval = 2 * time.Millisecond

// process moves the sockets from one config to the next. No loop ever takes its lock.
var process = lifecycle{sockets: map[endpoint]*socket{}}

type lifecycle struct {
	sync.Mutex
	sockets map[endpoint]*socket
	started []*App // and not released
	active  *App

	gracePeriod time.Duration // of the last active config
	exitAt      time.Time
	exitHook    sync.Once
}

func (p *lifecycle) start(a *App) error {
	p.Lock()
	defer p.Unlock()
	if err := startWorkers(a.Loops); err != nil {
		return err
	}
	logs.queue() // starts its goroutine now, and not at the first warning, where it would look like a leak
	// This is for connections that outlive the last config to have had this app.
	p.exitHook.Do(func() { caddy.OnExit(func(context.Context) { p.drain() }) })

	p.started = append(p.started, a)
	a.sockets = map[*socket]*Server{}
	p.share(a)
	defer p.share(p.active)
	for _, server := range a.Servers {
		for _, address := range server.addresses {
			if p.sockets[address.endpoint] != nil {
				continue
			}
			s, err := openSocket(a.ctx, address)
			if err != nil {
				return fmt.Errorf("server %s: %w", server.name, err)
			}
			p.sockets[address.endpoint] = s
			p.use(a, s, server)
		}
	}
	go p.awaitActivation(a)
	return nil
}

// share makes a config a user of every open socket that one of its addresses
// covers. The kernel gives the clients of 127.0.0.1:80 to that socket even while
// :80 is open, so whichever config opened it, closing it would lose some.
func (p *lifecycle) share(a *App) {
	if a == nil {
		return
	}
	byPort := map[uint][]*socket{}
	for _, s := range p.sockets {
		byPort[s.endpoint.port] = append(byPort[s.endpoint.port], s)
	}
	for _, server := range a.Servers {
		for _, address := range server.addresses {
			for _, s := range byPort[address.endpoint.port] {
				if a.sockets[s] == nil && address.endpoint.covers(s.endpoint) {
					p.use(a, s, server)
				}
			}
		}
	}
}

func (p *lifecycle) use(a *App, s *socket, server *Server) {
	s.users++
	a.sockets[s] = server
	if a == p.active {
		s.giveTo(server)
	}
}

// awaitActivation is for a config that has no predecessor whose Stop would activate it.
func (p *lifecycle) awaitActivation(a *App) {
	for a.ctx.Err() == nil {
		p.Lock()
		p.activate()
		activated := p.active == a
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
	i := slices.IndexFunc(p.started, func(a *App) bool {
		return current.Context != nil && a.ctx.Done() == current.Done()
	})
	if i < 0 || p.started[i] == p.active {
		return
	}
	a := p.started[i]
	p.active, p.gracePeriod = a, a.gracePeriod()
	logTarget.Store(a.logger)
	useWorkers(a.Loops)
	noteHostAddrs()
	for _, f := range a.onActive {
		f()
	}
	for s, server := range a.sockets {
		s.giveTo(server)
	}
	for _, server := range a.Servers {
		for _, address := range server.addresses {
			if err := address.applyPermissions(); err != nil {
				a.logger.Error("cannot set a socket's permissions", zap.Error(err))
			}
		}
	}
}

// release may be called more than once, and for a config that never started.
func (p *lifecycle) release(a *App) {
	p.Lock()
	defer p.Unlock()
	i := slices.Index(p.started, a)
	if i < 0 {
		return
	}
	p.started = slices.Delete(p.started, i, i+1)
	p.activate() // now, so that `caddy reload` returns with the new config serving
	if p.active == a {
		p.active = nil
		if !caddy.Exiting() {
			logTarget.Store(nil)
		}
	}
	for s := range a.sockets {
		if s.users--; s.users == 0 {
			s.close()
			delete(p.sockets, s.endpoint)
		}
	}
}

// drain waits for the open connections, and resets those that outlast the grace period.
func (p *lifecycle) drain() {
	p.Lock()
	defer p.Unlock()
	if p.exitAt.IsZero() {
		p.exitAt = time.Now().Add(p.gracePeriod)
	}
	// A connection that has just been dealt to a loop is counted from that loop's next turn.
	for _, w := range allWorkers() {
		w.do(func() {})
	}
	for openStreams() > 0 {
		if time.Now().After(p.exitAt) {
			for _, w := range allWorkers() {
				w.do(func() { w.loop.ResetStreams(eventloop.CauseShutdown) })
			}
		}
		time.Sleep(pollInterval)
	}
	flushLogs()
	logTarget.Store(nil) // the config's log writers are closed next
}
