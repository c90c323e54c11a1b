package server

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/eventloop/drop"
	"github.com/caddy-ioloop/ioloop/internal/handover"
	"github.com/caddy-ioloop/ioloop/internal/limits"
	"github.com/caddy-ioloop/ioloop/internal/observe"
	"github.com/caddy-ioloop/ioloop/layer4"
)

// A Server routes the clients of some addresses.
type Server struct {
	*Settings
	Router *layer4.Router
	Wraps  bool // it shares its ports with Caddy's sites
}

// Settings are the part of a Server that its connections keep. The routes are apart, so that they end with their config.
type Settings struct {
	layer4.ServerInfo
	Process     *Process
	Sites       Sites    // only with a listener wrapper
	Listen      []string // as the config spells them
	Addresses   []Address
	IdleTimeout time.Duration
	Limits      limits.Options
	Log         bool
	LogFields   []observe.LogField

	state *serverState
}

// Activate takes over the counts of the server's name, and applies the new limits to them, until config ends.
func (s *Settings) Activate(config context.Context) {
	limit := s.Process.limits.Use(config, s.Name, "")
	s.state = s.Process.states.use(config, s.Name, limit)
	if s.Networks&layer4.Datagrams != 0 {
		s.state.datagrams.Store(true)
	}
	before := limit.Options()
	limit.Set(s.Limits, s.Process.log)
	if before.MaxConnectionsPerIP == 0 && s.Limits.MaxConnectionsPerIP > 0 {
		s.Process.countOpenClients(s.Name)
		s.Process.old.askToCount.TellOld(s.Name)
	}
}

// Drops counts the datagrams that the server drops.
func (s *Settings) Drops() *drop.Counts { return &s.state.drops }

// A serverState is what a server has counted. It belongs to the process, and
// passes from config to config for as long as the server's name stays the same.
type serverState struct {
	name    string
	configs atomic.Int32 // that have been active and have not ended
	limit   *limits.Limit

	datagrams atomic.Bool // it has a UDP address
	drops     drop.Counts
	closed    sync.Map // of *counters, for each worker that has closed one of its connections
}

// counters sum up connections. Those that are open have the cause "none".
type counters struct {
	byCause           [eventloop.NumCauses]int64
	bytesIn, bytesOut int64
	openSessions      int64
}

func (t *counters) count(c client, cause eventloop.Cause) {
	if c.kept().moved {
		return
	}
	t.byCause[cause]++
	if cause == eventloop.CauseNone && c.known().IsDatagram() {
		t.openSessions++
	}
	t.bytesIn += c.BytesIn()
	t.bytesOut += c.BytesOut()
}

func (s *serverState) closedOn(w *Worker) *counters {
	closed, ok := s.closed.Load(w)
	if !ok {
		closed = new(counters)
		s.closed.Store(w, closed)
	}
	return closed.(*counters)
}

// countOpenClients is for a reload that turns max_connections_per_ip on: without it, clients are not counted.
func (p *Process) countOpenClients(server string) {
	for _, w := range p.allWorkers() {
		w.eachConn(func(c client) {
			if c.kept().server.Name == server && c.kept().admission == countedForClient {
				countClient(c, limits.None)
			}
		})
	}
}

type stateRegistry struct {
	sync.Mutex
	byName   map[string]*serverState
	exchange *handover.Exchange
}

// use returns the state of the given name, and keeps it until config ends.
func (r *stateRegistry) use(config context.Context, name string, limit *limits.Limit) *serverState {
	r.Lock()
	defer r.Unlock()
	state := r.byName[name]
	if state == nil || state.limit != limit {
		state = &serverState{name: name, limit: limit}
		r.byName[name] = state
	}
	state.configs.Add(1)
	context.AfterFunc(config, func() {
		state.configs.Add(-1)
		r.forgetUnused()
	})
	return state
}

// forgetUnused spares an old process's, whose counts are part of the totals of the one in charge.
func (r *stateRegistry) forgetUnused() {
	if r.exchange.Phase() == handover.Retired {
		return
	}
	r.Lock()
	defer r.Unlock()
	maps.DeleteFunc(r.byName, func(_ string, s *serverState) bool { return s.configs.Load() == 0 && s.limit.Open.Load() == 0 })
}

// all returns the active config's servers, and those removed that still have connections.
func (r *stateRegistry) all() []*serverState {
	r.forgetUnused()
	r.Lock()
	defer r.Unlock()
	return slices.Collect(maps.Values(r.byName))
}
