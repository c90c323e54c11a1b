package upgrade

import (
	"os"
	"reflect"
	"syscall"
	"time"

	"github.com/caddyserver/caddy/v2"
	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/internal/handover"
)

const (
	// reportInterval is how often an old process counts its connections.
	reportInterval = 250 * time.Millisecond
	// reportShare bounds the time that counting takes, to one part in so many.
	reportShare = 20
)

// An oldProcess is the state of one that hands over, and of the rest of its life. One goroutine at a time has it.
type oldProcess struct {
	*Upgrader
	options Options
	self    report
	sent    report // the last that the leader got
	leader  leader
	signals <-chan os.Signal

	unloaded    chan struct{} // closed once the config has ended
	stopping    bool
	interrupted bool
}

// serveOut is an old process's loop. It answers when the config has ended, and at last exits.
func (o *oldProcess) serveOut(answer chan<- OldProcess) {
	o.unloaded = make(chan struct{})
	go func() {
		o.service.unload()
		close(o.unloaded)
	}()
	var childExits <-chan os.Signal
	var deadline <-chan time.Time
	if o.options.Drain != nil {
		deadline = time.After(*o.options.Drain)
	}
	unloaded, stopped := o.unloaded, o.stopped
	check := time.NewTimer(reportInterval)
	for {
		var leaderGone <-chan struct{}
		if o.leader.link != nil {
			leaderGone = o.leader.link.Done()
		}
		select {
		case <-unloaded:
			unloaded = nil
			if o.self.Stays {
				childExits = o.system.watchChildren()
			}
			o.count()
			o.report()
			o.log.Info("another process has taken over, and this one serves its open connections",
				zap.Int("pid", o.self.PID), zap.Int("new_pid", o.leader.pid), zap.Int("connections", o.self.Connections))
			answer <- o.self.OldProcess
		case <-check.C:
			began := time.Now()
			busy := o.count()
			check.Reset(max(reportInterval, reportShare*time.Since(began)))
			o.report()
			if !busy && unloaded == nil {
				o.stop(false)
			}
		case <-deadline:
			o.stop(false)
		case <-o.stops:
			o.stop(true)
		case signal := <-o.signals:
			o.obey(signal.(syscall.Signal), o.self.Stays)
		case <-childExits:
			o.system.reap()
		case next := <-o.leaders:
			o.changeLeader(next)
		case <-leaderGone:
			o.leader.link = nil
			if o.self.Stays { // its supervisor must not wait long to start another
				o.stop(true)
			}
		case <-stopped:
			stopped = nil
			check.Stop()
			o.self.Connections, o.self.Counts, o.self.Stopped = 0, nil, true
			o.report()
		}

		switch {
		case !o.self.Stopped || unloaded != nil:
		case !o.self.Stays:
			o.system.exit(0)
			return
		case o.leader.link == nil:
			o.system.exit(o.system.await(o.leader.pid))
			return
		}
	}
}

// count reports whether anything is still being served.
func (o *oldProcess) count() (busy bool) {
	o.self.Connections, busy = o.service.open()
	if o.Retired() { // before that, the parcel has them
		o.self.Counts = o.exchange.OwnCounts()
	}
	return busy
}

func (o *oldProcess) report() {
	if !reflect.DeepEqual(o.self, o.sent) {
		_, _ = o.messages.report.AskNext(o.self) // if the leader has gone, the connections here go on
		o.sent = o.self
	}
}

// stop starts to end what is left, at once or after the grace period.
func (o *oldProcess) stop(grace bool) {
	if o.stopping {
		return
	}
	o.stopping = true
	o.log.Info("the old process stops serving", zap.Int("pid", o.self.PID))
	go func() {
		o.service.drain(grace)
		<-o.unloaded
		o.service.stop()
		close(o.stopped)
	}()
}

// obey passes a signal on if it is meant for the whole service, and otherwise takes it for this process.
func (o *oldProcess) obey(signal syscall.Signal, passOn bool) {
	// A terminal interrupts all the processes itself, and Caddy would take a second SIGINT as the order to quit at once.
	if signal == syscall.SIGINT {
		signal = syscall.SIGTERM
		if o.interrupted {
			signal = syscall.SIGQUIT
		}
		o.interrupted = true
	}
	if passOn && o.leader.link != nil {
		o.system.signal(o.leader.pid, signal)
		if signal != syscall.SIGQUIT {
			return
		}
	}
	switch signal {
	case syscall.SIGTERM:
		o.stop(true)
	case syscall.SIGQUIT:
		o.system.exit(caddy.ExitCodeForceQuit)
	}
}

func (o *oldProcess) changeLeader(next leader) {
	former := o.leader.link
	o.leader, o.sent = next, report{}
	o.exchange.Follow(next.link)
	if former != nil {
		former.Close()
	}
}

func (u *Upgrader) onFollow(pid int, descriptors []int) struct{} {
	conn, err := handover.Conn(descriptors[0])
	if err != nil {
		u.log.Error("the old process cannot reach the new one", zap.Int("pid", u.system.pid()), zap.Error(err))
		return struct{}{}
	}
	u.leaders <- leader{pid: pid, link: u.exchange.Connect(conn)}
	return struct{}{}
}

// onStop answers when the connections have ended, and their log entries have been sent.
func (u *Upgrader) onStop(struct{}, []int) struct{} {
	select {
	case u.stops <- struct{}{}:
	default:
	}
	<-u.stopped
	return struct{}{}
}
