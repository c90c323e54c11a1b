package upgrade

import (
	"slices"
	"sync"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/internal/handover"
)

// An OldProcess is one that an upgrade has replaced, and that still serves its connections.
type OldProcess struct {
	PID         int       `json:"pid"`
	Version     string    `json:"version"`
	Connections int       `json:"connections"`
	Since       time.Time `json:"since"`
	Until       time.Time `json:"until,omitzero"` // when it resets what is left
	// Upstreams counts its connections to each upstream that has any.
	Upstreams map[string]int64 `json:"upstreams,omitempty"`
}

// A report is what an old process says of itself to the one in charge.
type report struct {
	OldProcess
	Counts  handover.Counts
	Stays   bool // it is the first process, for which the supervisor waits
	Stopped bool // it has nothing left
}

// oldProcesses holds the last report of each, less its counts, which the exchange has.
type oldProcesses struct {
	sync.Mutex
	reports map[int]report
}

func (o *oldProcesses) last(pid int) report {
	o.Lock()
	defer o.Unlock()
	return o.reports[pid]
}

// OldProcesses lists those that still serve, oldest first.
func (u *Upgrader) OldProcesses() []OldProcess {
	u.old.Lock()
	defer u.old.Unlock()
	list := []OldProcess{}
	for pid, last := range u.old.reports {
		if !last.Stopped {
			last.Upstreams = u.exchange.CountsOf(pid)["upstreams"]
			list = append(list, last.OldProcess)
		}
	}
	slices.SortFunc(list, func(a, b OldProcess) int { return a.Since.Compare(b.Since) })
	return list
}

// addOld may come after the process's first report on that link.
func (u *Upgrader) addOld(last report, link *handover.Link) {
	u.old.Lock()
	defer u.old.Unlock()
	if _, reported := u.old.reports[last.PID]; !reported {
		u.old.reports[last.PID] = last
	}
	u.exchange.AddOld(last.PID, link)
}

func (u *Upgrader) onReport(r report, _ []int) struct{} {
	if r.Stopped {
		u.service.noteTotals()
	}
	u.exchange.SetCounts(r.PID, r.Counts)
	r.Counts = nil
	u.old.Lock()
	defer u.old.Unlock()
	u.old.reports[r.PID] = r
	return struct{}{}
}

// watchOld forgets an old process when it exits. The first one stays unless it is killed.
func (u *Upgrader) watchOld(old report, link *handover.Link) {
	<-link.Done()
	u.exchange.RemoveOld(old.PID)
	u.old.Lock()
	delete(u.old.reports, old.PID)
	u.old.Unlock()
	if old.Stays && !u.Retired() {
		u.quit(old.PID)
	}
}

// quit follows the death of a process by which the supervisor takes the service for dead, and may start another.
func (u *Upgrader) quit(dead int) {
	u.log.Warn("the process that the supervisor waits for has died, so this one stops too", zap.Int("pid", dead))
	u.system.signal(u.system.pid(), syscall.SIGTERM)
}
