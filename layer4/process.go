package layer4

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/caddyserver/caddy/v2"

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
	// This is for connections that outlive the last config to have had this app.
	p.exitHook.Do(func() { caddy.OnExit(func(context.Context) { p.drain() }) })

	p.started = append(p.started, a)
	a.sockets = map[*socket]*Server{}
	for _, server := range a.Servers {
		for _, address := range server.addresses {
			s := p.sockets[address.endpoint]
			if s == nil {
				var err error
				if s, err = openSocket(a.ctx, address); err != nil {
					return fmt.Errorf("server %s: %w", server.name, err)
				}
				p.sockets[address.endpoint] = s
			}
			s.users++
			a.sockets[s] = server
		}
	}
	go p.awaitActivation(a)
	return nil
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
	logs.sendTo(a.logger)
	useWorkers(a.Loops)
	for _, f := range a.onActive {
		f()
	}
	for s, server := range a.sockets {
		s.giveTo(server)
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
			logs.sendTo(nil)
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
	for openStreams() > 0 {
		if time.Now().After(p.exitAt) {
			for _, w := range allWorkers() {
				w.do(func() { w.loop.AbortStreams(eventloop.CauseShutdown) })
			}
		}
		time.Sleep(pollInterval)
	}
	logs.flush()
	logs.sendTo(nil) // the config's log writers are closed next
}
