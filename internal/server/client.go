package server

import (
	"time"

	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/clock"
	"github.com/caddy-ioloop/ioloop/internal/limits"
	"github.com/caddy-ioloop/ioloop/internal/observe"
	"github.com/caddy-ioloop/ioloop/layer4"
)

// A client is a connection or a session. The two count alike in limits, logs, metrics and commands.
type client interface {
	kept() *record
	known() *layer4.Client
	Socket() layer4.Socket

	BytesIn() int64
	BytesOut() int64
	Closed() bool
	// Abort ends it after its output, and Reset at once.
	Abort(eventloop.Cause, error)
	Reset(eventloop.Cause, error)
}

// A record is what a server keeps about a client.
type record struct {
	server *Settings
	worker *Worker
	began  time.Duration // by clock.Now
	slot   int32         // in worker.conns

	admission admission
	rated     bool // it has passed the limits on rates
	moved     bool // to the next process, which counts it

	reportedBytes int64 // to its loop's recentUse
}

func (r *record) kept() *record { return r }

// Server implements layer4.Origin.
func (r *record) Server() string { return r.server.Name }

// enrol puts a new client on its loop's list.
func enrol(c client, server *Settings, loop *eventloop.Loop) {
	r := c.kept()
	r.server, r.worker, r.began = server, server.Process.workerOf(loop), clock.Now()
	r.worker.add(c)
	r.worker.watchUse()
	server.startTrace(c)
}

// An admission says which limits a client has passed.
type admission uint8

const (
	uncounted admission = iota
	countedForServer
	countedForClient
)

// admit applies the limits that a client has yet to pass, and ends it if it is over one.
// Its own limit comes first, so that a client that is over it evicts no other.
func admit(c client, wanted admission) bool {
	r := c.kept()
	state := r.server.state
	if closeIfBanned(c) {
		return false
	}
	if wanted == countedForClient && !r.rated {
		if why := checkRates(c); why != nil {
			return refuse(c, why)
		}
		r.rated = true
	}
	options := state.limit.Options()
	countsClient := r.admission < wanted && wanted == countedForClient && options.MaxConnectionsPerIP > 0
	displaced := false
	if countsClient && !countClient(c, options.MaxConnectionsPerIP) {
		displaced = state.limit.Young.MakeRoomFor(c.known())
		if !displaced {
			return refuse(c, limits.ErrClientFull)
		}
		countClient(c, limits.None)
	}
	if r.admission == uncounted && !state.limit.Open.Acquire(options.MaxConnections) {
		if !displaced && !r.worker.loop.Host().EvictFlow(state) {
			return refuse(c, state.limit.ErrFull())
		}
		state.limit.Open.Acquire(limits.None) // the evicted session releases its count a moment later
	}
	r.admission = max(r.admission, wanted)
	return true
}

func refuse(c client, why error) (admitted bool) {
	c.Abort(eventloop.CauseOverLimit, why)
	if entry := limits.Warning(c.kept().server.Process.log, why); entry != nil {
		entry.Write(c.known().LogField())
	}
	return false
}

// countedAs is the key of the value that holds the address under which a client is counted.
type countedAs struct{}

// countClient reports false if the client has limit connections already. A Unix socket's clients are not counted.
func countClient(c client, limit int64) bool {
	key := limits.KeyOf(c.known().RemoteAddr().Addr())
	if key == 0 || c.known().Value(countedAs{}) != nil {
		return true
	}
	if !c.kept().server.state.limit.Clients.Acquire(key, limit) {
		return false
	}
	c.known().SetValue(countedAs{}, key)
	c.kept().server.state.limit.Young.Add(c.known())
	return true
}

func uncountClient(c client) {
	if key, ok := c.known().Value(countedAs{}).(limits.Key); ok {
		c.kept().server.state.limit.Clients.Release(key)
		c.known().SetValue(countedAs{}, nil)
	}
}

// readmit moves a client to the count of its new address.
func readmit(c client) {
	if r := c.kept(); !closeIfBanned(c) && r.admission != uncounted {
		uncountClient(c)
		r.admission, r.rated = countedForServer, false
		admit(c, countedForClient)
	}
}

// admitTo lets a handler that is not a Prelude run only once all limits are passed.
func admitTo(c client, next layer4.Handler) bool {
	if c.kept().admission != countedForClient {
		if _, prelude := next.(layer4.Prelude); !prelude {
			admit(c, countedForClient)
		}
	}
	return !c.Closed()
}

// forget takes a closed client out of the list and the counts, and logs it.
func forget(c client, cause eventloop.Cause, err error) {
	r := c.kept()
	if r.admission != uncounted {
		r.server.state.limit.Open.Release()
	}
	uncountClient(c)
	endTrace(c, cause, err)
	logIfAbandoned(r.server.Process.log, c.known(), err)
	if r.server.Log && cause != eventloop.CauseHandedBack {
		r.worker.accessLog.Add(c.known(), infoOf(c, clock.Now()), observe.Ending{Cause: cause, Err: err, By: closedBy(c, cause)}, r.server.LogFields)
	} else if entry := r.server.Process.log.Check(zap.DebugLevel, "connection closed"); entry != nil {
		entry.Write(c.known().LogField(), zap.Stringer("cause", cause), zap.Error(err))
	}
	r.worker.noteClosed(c, cause)
	r.worker.remove(c, cause)
}

// closedBy names the side that ended a connection first. It is empty if that is not known, and for a session, which no peer ends.
func closedBy(c client, cause eventloop.Cause) string {
	stream, isStream := c.Socket().(*eventloop.Stream)
	switch {
	case !isStream, cause == eventloop.CauseNetworkError:
		return ""
	case cause == eventloop.CauseReset, cause == eventloop.CauseDone && stream.Loop().Host().PeerClosedFirst(stream):
		return "client"
	case cause == eventloop.CauseUpstreamCut, cause == eventloop.CauseDone && c.known().Upstream() != "":
		return "upstream"
	}
	return "ioloop"
}
