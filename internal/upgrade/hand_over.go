package upgrade

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"syscall"
	"time"

	"github.com/caddyserver/caddy/v2"
	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/internal/handover"
	"github.com/caddy-ioloop/ioloop/internal/server"
)

// deathTime is how long a process that has been killed may take to let go of its link.
const deathTime = time.Second

// An offer is all that the new process needs to serve. The descriptors of its belongings come with it.
type offer struct {
	Binary     string
	PIDFile    string
	Old        report
	Parcel     handover.Parcel
	Belongings belongings
}

// belongings are the service's part of an offer.
type belongings struct {
	Config              []byte
	ConfigFile, Adapter string // that SIGUSR1 loads
	MemoryLimit         int64
	Sockets             []server.HandedSocket
	UnixSockets         []string // Caddy's own, by its keys
	SharedPorts         []string
}

// A commitment tells the new process, which has loaded the offer, that it is to stay.
type commitment struct{}

// An outcome is the new process's answer to a step.
type outcome struct {
	Error   string
	PID     int
	Version string
}

// A leader is the process in charge, or about to be, as an old one sees it.
type leader struct {
	pid     int
	version string
	link    *handover.Link // nil once it has gone
}

// Upgrade starts the binary that is now at this one's path, and retires this process once that one serves.
// An error says whether anything has changed. It must not be called from a loop.
func (u *Upgrader) Upgrade(options Options) (Upgraded, error) {
	if u.system == nil {
		return Upgraded{}, errors.ErrUnsupported
	}
	if !u.exchange.Begin() {
		return Upgraded{}, ErrUnderWay
	}
	o := &oldProcess{Upgrader: u, options: options}
	o.self = report{
		OldProcess: OldProcess{PID: u.system.pid(), Version: options.Version, Since: time.Now()},
		Stays:      !u.replaced && !u.system.canFollow(),
	}
	if err := o.startSuccessor(); err != nil {
		u.exchange.Abandon()
		u.log.Error("the upgrade failed, and this process goes on serving", zap.Error(err))
		return Upgraded{}, fmt.Errorf("%w; nothing has changed", err)
	}
	err := o.giveWay()

	upgraded := Upgraded{Binary: u.binary, PID: o.leader.pid, Version: o.leader.version}
	unloaded := make(chan OldProcess)
	go o.serveOut(unloaded)
	upgraded.Old = <-unloaded
	if err != nil {
		return Upgraded{}, fmt.Errorf("%s ended after the old process had given way, so Caddy must be started again; its log may say why", u.binary)
	}
	return upgraded, nil
}

// startSuccessor takes the steps that can fail. It returns once the new process serves and obeys signals, or is dead.
func (o *oldProcess) startSuccessor() error {
	late := fmt.Errorf("it was not serving after %v", o.options.Timeout)
	ctx, cancel := context.WithTimeoutCause(context.Background(), o.options.Timeout, late)
	defer cancel()
	config, err := o.options.Config()
	if err != nil {
		return err
	}
	if err := o.service.check(config); err != nil {
		return err
	}
	if err := o.system.validate(ctx, o.binary, config); err != nil {
		return fmt.Errorf("%s cannot load the running config: %w", o.binary, err)
	}

	o.count()
	parcel, err := o.exchange.Pack(o.self.PID)
	if err != nil {
		return err
	}
	belongings, descriptors, err := o.service.handOut(config)
	if err != nil {
		return fmt.Errorf("cannot pass the sockets on: %w", err)
	}
	err = o.run(ctx, offer{o.binary, o.options.PIDFile, o.self, parcel, belongings}, descriptors)
	if err != nil {
		return fmt.Errorf("%s did not take over: %w", o.binary, cmp.Or(context.Cause(ctx), err))
	}
	return nil
}

func (o *oldProcess) run(ctx context.Context, offer offer, descriptors []int) error {
	// Whoever waits for the service must be the parent of each process in charge, to get its exit status.
	pid, conn, err := o.system.start(o.binary, o.self.Stays)
	if err != nil {
		return err
	}
	kill := sync.OnceFunc(func() {
		o.system.signal(pid, syscall.SIGKILL)
		_ = conn.SetDeadline(time.Now().Add(deathTime))
	})
	spare := context.AfterFunc(ctx, kill)
	defer spare()

	if err := greet(conn); err != nil {
		kill()
		_ = conn.Close()
		o.bury(pid)
		return err
	}
	o.leader.link = o.exchange.Connect(conn)
	err = o.negotiate(offer, descriptors)
	if err == nil && spare() {
		return nil
	}
	kill()
	<-o.leader.link.Done() // until then it could still write the pid file
	o.bury(pid)
	o.service.writePID(o.options.PIDFile)
	return cmp.Or(err, errEnded)
}

func (o *oldProcess) negotiate(offer offer, descriptors []int) error {
	loaded, err := succeeded(o.messages.load.Await(o.leader.link, offer, descriptors...))
	if err != nil {
		return err
	}
	o.leader.pid, o.leader.version = loaded.PID, loaded.Version
	if caddy.Exiting() {
		return errors.New("the old process has been told to stop")
	}
	_, err = succeeded(o.messages.commit.Await(o.leader.link, commitment{}))
	return err
}

func succeeded(answer outcome, err error) (outcome, error) {
	switch {
	case errors.Is(err, handover.ErrGone):
		return answer, errEnded
	case answer.Error != "":
		return answer, errors.New(answer.Error)
	}
	return answer, err
}

// bury leaves no zombie of a new process that has failed.
func (o *oldProcess) bury(pid int) {
	if o.self.Stays {
		o.system.await(pid)
	}
}

// giveWay takes the steps from which there is no way back. If the new process dies now, it has died in charge.
func (o *oldProcess) giveWay() error {
	o.signals = o.system.takeSignals()
	o.self.Since = time.Now()
	if o.options.Drain != nil {
		o.self.Until = o.self.Since.Add(*o.options.Drain)
	}
	if !o.self.Stays && o.system.canFollow() {
		if err := o.system.follow(o.leader.pid); err != nil {
			o.log.Error("cannot tell systemd of the new main process", zap.Error(err))
		}
	}
	o.exchange.Follow(o.leader.link)
	o.service.retire(o.options.Admin)
	o.exchange.Retire()

	reports, links := o.passOnOlder()
	o.count()
	o.report()
	defer handover.CloseAll(links)
	_, err := o.messages.takeCharge.Await(o.leader.link, reports, links...)
	for len(o.signals) > 0 { // whoever sent these took this process for the one in charge
		signal := <-o.signals
		o.obey(signal.(syscall.Signal), true)
	}
	return err
}

// passOnOlder gives each older process a link to the new one. It returns their last reports, and the links' other ends.
func (o *oldProcess) passOnOlder() (reports []report, links []int) {
	for pid, link := range o.exchange.Old() {
		last := o.old.last(pid)
		end, err := o.relink(link)
		o.exchange.RemoveOld(pid)
		if err != nil {
			o.log.Error("an old process will not be seen by the new one", zap.Int("pid", pid), zap.Error(err))
			continue
		}
		reports = append(reports, last)
		links = append(links, end)
	}
	return reports, links
}

func (o *oldProcess) relink(older *handover.Link) (end int, err error) {
	pair, err := handover.Pair()
	if err != nil {
		return 0, err
	}
	_, err = o.messages.follow.Ask(older, o.leader.pid, pair[0]) // it answers by closing the link
	if errors.Is(err, handover.ErrCut) {
		handover.CloseAll(pair[:])
		return 0, err
	}
	handover.CloseAll(pair[:1])
	return pair[1], nil
}
