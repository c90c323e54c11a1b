package layer4

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/caddy-ioloop/ioloop/eventloop"
)

// A serverState is what a server has counted. It belongs to the process, and
// passes from config to config for as long as the server's addresses stay the same.
type serverState struct {
	name    string
	configs atomic.Int32 // that have been active and have not ended

	// The limits are the newest config's. Zero is none.
	maxPlaces, maxPerClient atomic.Int64
	places                  atomic.Int64
	clients                 clientCounts

	closed PerLoop[*tally]
}

// A tally sums up connections. Those that are open have the cause "none".
type tally struct {
	byCause           [eventloop.NumCauses]int64
	bytesIn, bytesOut int64
}

func (t *tally) count(c *Conn, cause eventloop.Cause) {
	t.byCause[cause]++
	t.bytesIn += c.BytesIn()
	t.bytesOut += c.BytesOut()
}

func (s *serverState) closedOn(loop *eventloop.Loop) *tally {
	return s.closed.Get(loop, func(*eventloop.Loop) *tally { return new(tally) })
}

var serverStates = stateRegistry{byName: map[string]*serverState{}}

type stateRegistry struct {
	sync.Mutex
	byName map[string]*serverState
}

// use returns the state of the given name, and keeps it until config ends.
func (r *stateRegistry) use(config context.Context, name string) *serverState {
	r.Lock()
	defer r.Unlock()
	state := r.byName[name]
	if state == nil {
		state = &serverState{name: name}
		r.byName[name] = state
	}
	state.configs.Add(1)
	context.AfterFunc(config, func() {
		state.configs.Add(-1)
		r.forgetUnused()
	})
	return state
}

func (r *stateRegistry) forgetUnused() {
	r.Lock()
	defer r.Unlock()
	maps.DeleteFunc(r.byName, func(_ string, s *serverState) bool { return s.configs.Load() == 0 && s.places.Load() == 0 })
}

// all returns the active config's servers, and those removed that still have connections.
func (r *stateRegistry) all() []*serverState {
	r.forgetUnused()
	r.Lock()
	defer r.Unlock()
	return slices.Collect(maps.Values(r.byName))
}
