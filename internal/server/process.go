// Package server runs what outlives a config: the loops, the listening sockets, and the
// connections and sessions with their limits and counts. It is the host of package layer4.
package server

import (
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/handover"
	"github.com/caddy-ioloop/ioloop/internal/limits"
	"github.com/caddy-ioloop/ioloop/internal/observe"
	"github.com/caddy-ioloop/ioloop/internal/root"
	"github.com/caddy-ioloop/ioloop/internal/state"
	"github.com/caddy-ioloop/ioloop/internal/tracing"
	"github.com/caddy-ioloop/ioloop/layer4"
)

func init() {
	layer4.Host{}.Install(func() []*eventloop.Loop { return ofProcess().Loops() }, func() *zap.Logger { return ofProcess().log })
	layer4.RegisterMetrics(observe.Collector(func() observe.Stats { return ofProcess().ReadStats() }))
}

func ofProcess() *Process { return Of(root.Process()) }

// A Process serves the clients of one config after another.
type Process struct {
	// State has the bans, which are for all servers and wrappers.
	State  *state.State
	limits *limits.Registry

	logs      *observe.Logs
	log       *zap.Logger
	exchange  *handover.Exchange
	watchers  *tracing.Hub
	old       oldProcesses
	mover     mover
	askRelays relayQuestions
	states    stateRegistry

	// Loops read these. Each slice is replaced, and never changed.
	workers    atomic.Pointer[[]*Worker]
	loopsInUse atomic.Pointer[[]*eventloop.Loop]
	hostAddrs  atomic.Pointer[[]netip.Addr] // of the machine's interfaces

	lastConnID    atomic.Uint64
	filteredConns atomic.Int64 // the sites' connections that stay on a loop
	singleSockets atomic.Int64 // deals out the UDP sockets that are alone on their address

	// No loop ever takes this lock.
	mu          sync.Mutex
	sockets     map[endpoint]*socket
	handed      map[endpoint][]*os.File // by an upgrade, for the first config
	started     []*Config               // and not released
	active      *Config
	gracePeriod time.Duration // of the last active config
	exitAt      time.Time
	exitHook    sync.Once
	drainOthers func()
}

// Of returns a root's Process.
func Of(r *root.Root) *Process { return root.Get(r, newProcess) }

func newProcess(r *root.Root) *Process {
	p := &Process{logs: observe.LogsOf(r), exchange: handover.Of(r), sockets: map[endpoint]*socket{}, drainOthers: func() {}}
	p.log = p.logs.Logger()
	p.watchers = tracing.Of(r)
	p.states.byName, p.states.exchange = map[string]*serverState{}, p.exchange
	p.workers.Store(new([]*Worker))
	p.loopsInUse.Store(new([]*eventloop.Loop))
	p.joinOldProcesses()
	p.moveSessionsInUpgrades(r)
	p.answerAboutRelays()
	p.State, p.limits = state.Of(r), limits.Of(r)
	p.State.OnBan(p.closeBanned)
	return p
}

// Loops returns the loops that new clients go to.
func (p *Process) Loops() []*eventloop.Loop { return *p.loopsInUse.Load() }
