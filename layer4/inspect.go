package layer4

import (
	"cmp"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
)

// surveyPatience is how long a survey waits for a loop. One that is stuck must not hide the others.
const surveyPatience = 2 * time.Second

// ConnInfo describes a connection at one moment.
type ConnInfo struct {
	ID                uint64
	Client            netip.AddrPort // zero for a Unix socket
	Server            string         // its addresses
	ServerName        string         // the client's own text
	Upstream          string
	Age               time.Duration
	BytesIn, BytesOut int64 // from and to the client
	Closing           bool  // it has ended, and is delivering its output
}

func (c *Conn) info(now time.Time) ConnInfo {
	info := ConnInfo{
		ID: c.id, Client: c.RemoteAddr(), Server: c.server.name, ServerName: c.ServerName(),
		Age: now.Sub(processStart) - c.began, BytesIn: c.BytesIn(), BytesOut: c.BytesOut(), Closing: c.Closed(),
	}
	if c.upstream != nil {
		info.Upstream = *c.upstream
	}
	return info
}

// Connections returns the open connections that keep accepts, oldest first. Keep
// runs on the loops. Connections must not be called from one.
func Connections(keep func(ConnInfo) bool) (found []ConnInfo) {
	now := time.Now()
	for _, w := range allWorkers() {
		w.eachConn(func(c *Conn) {
			if info := c.info(now); info.Age >= 0 && keep(info) {
				found = append(found, info)
			}
		})
	}
	slices.SortFunc(found, func(a, b ConnInfo) int { return cmp.Compare(a.ID, b.ID) })
	return found
}

// Kill resets a connection, and reports whether it was open. It must not be called from a loop.
func Kill(id uint64) (found bool) {
	for _, w := range allWorkers() {
		w.eachConn(func(c *Conn) {
			if c.id == id {
				c.Reset(eventloop.CauseKilled, nil)
				found = true
			}
		})
	}
	return found
}

// Figures are what the process has counted since it started.
type Figures struct {
	Uptime      time.Duration
	Loops       []LoopFigures
	Servers     []ServerFigures // in the order of their names
	DroppedLogs uint64
}

// LoopFigures describe one loop.
type LoopFigures struct {
	Connections int
	Busy        time.Duration // in all
	Lag         time.Duration // how long the survey's own callback waited
	Stuck       bool          // it did not answer, so its counts are the last that it gave
}

// ServerFigures describe one server.
type ServerFigures struct {
	Name              string // its addresses
	Removed           bool   // by a reload, and some of its connections are still open
	MaxConnections    int64
	Open, Total       int64
	BytesIn, BytesOut int64                     // those of open connections too
	Closes            map[eventloop.Cause]int64 // of every cause
}

// Survey asks every loop for its figures. It must not be called from one.
func Survey() Figures {
	states, workers := serverStates.all(), allWorkers()
	figures := Figures{Uptime: time.Since(processStart), Loops: make([]LoopFigures, len(workers)), DroppedLogs: droppedLogs.Load()}
	var asking sync.WaitGroup
	for i, w := range workers {
		asking.Go(func() { figures.Loops[i] = w.survey(states) })
	}
	asking.Wait()

	for _, state := range states {
		server := ServerFigures{
			Name: state.name, Removed: state.configs.Load() == 0, MaxConnections: state.maxPlaces.Load(),
			Closes: map[eventloop.Cause]int64{},
		}
		for _, w := range workers {
			if t := w.surveyed.Load().tallies[state]; t != nil {
				server.add(t)
			}
		}
		figures.Servers = append(figures.Servers, server)
	}
	slices.SortFunc(figures.Servers, func(a, b ServerFigures) int { return cmp.Compare(a.Name, b.Name) })
	return figures
}

func (s *ServerFigures) add(t *tally) {
	s.BytesIn += t.bytesIn
	s.BytesOut += t.bytesOut
	for cause, n := range t.byCause {
		s.Total += n
		if cause := eventloop.Cause(cause); cause == eventloop.CauseNone {
			s.Open += n
		} else {
			s.Closes[cause] += n
		}
	}
}

// A census is one loop's answer to a survey.
type census struct {
	connections int
	tallies     map[*serverState]*tally
}

func (w *worker) survey(states []*serverState) LoopFigures {
	asked, lag := time.Now(), make(chan time.Duration, 1)
	w.loop.Post(func() {
		waited := time.Since(asked)
		w.surveyed.Store(w.takeCensus(states))
		lag <- waited
	})
	figures := LoopFigures{Lag: surveyPatience}
	select {
	case figures.Lag = <-lag:
	case <-time.After(surveyPatience):
		figures.Stuck = true
	}
	figures.Connections, figures.Busy = w.surveyed.Load().connections, w.loop.Busy()
	return figures
}

// takeCensus reads the byte counts that streams keep anyway, so metrics cost nothing
// per message. It is one callback: a close in between would be counted twice or never.
func (w *worker) takeCensus(states []*serverState) *census {
	tallies := make(map[*serverState]*tally, len(states))
	for _, state := range states {
		tallies[state] = new(*state.closedOn(w.loop))
	}
	for _, c := range w.conns {
		if t := tallies[c.server.state]; t != nil {
			t.count(c, eventloop.CauseNone)
		}
	}
	return &census{len(w.conns), tallies}
}
