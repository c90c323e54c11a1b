package upgrade

import (
	"errors"
	"net"

	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/internal/handover"
)

// A step is a request of the old process's, on its way to TakeOver.
type step struct {
	request     any
	descriptors []int
	done        chan<- outcome
}

func stepHandler[Request any](u *Upgrader) func(Request, []int) outcome {
	return func(request Request, descriptors []int) outcome {
		done := make(chan outcome)
		u.steps <- step{request, descriptors, done}
		return <-done
	}
}

// TakeOver is the new process's half of [Upgrader.Upgrade], with the old one at the other end of conn. It returns
// when this one is in charge. After an error, exit with nothing closed: that would remove the old one's socket files.
func (u *Upgrader) TakeOver(conn *net.UnixConn, version string) error {
	if err := answerGreeting(conn); err != nil {
		return err
	}
	u.replaced = true
	link := u.exchange.Connect(conn)
	var (
		offered   offer
		committed bool
	)
	for {
		var s step
		select {
		case s = <-u.steps:
		case <-link.Done():
			if !committed {
				return errors.New("the old process has given the upgrade up")
			}
			u.takeCharge(offered, link, nil, nil, version)
			if !u.system.canFollow() {
				u.quit(offered.Old.PID)
			}
			return nil
		}

		answer := outcome{PID: u.system.pid(), Version: version}
		switch request := s.request.(type) {
		case offer:
			offered = request
			if err := u.load(request, s.descriptors, link); err != nil {
				answer.Error = err.Error()
			}
			offered.Parcel.States = nil
		case commitment:
			// Not earlier: an orderly exit would let the upgrade succeed, and then no process would serve.
			u.service.takeCharge(func() { u.messages.stop.AskOld(struct{}{}) })
			u.service.writePID(offered.PIDFile)
			committed = true
		case []report:
			u.takeCharge(offered, link, request, s.descriptors, version)
			s.done <- answer
			return nil
		}
		s.done <- answer
	}
}

func (u *Upgrader) load(o offer, descriptors []int, link *handover.Link) error {
	u.binary = o.Binary
	u.exchange.Unpack(o.Parcel)
	u.addOld(o.Old, link)
	if err := u.service.load(o.Belongings, descriptors); err != nil {
		return err
	}
	return u.exchange.Unreadable()
}

// takeCharge is given the processes that are older than the one that handed over, and a link to each.
func (u *Upgrader) takeCharge(o offer, link *handover.Link, older []report, links []int, version string) {
	go u.watchOld(o.Old, link)
	for i, last := range older {
		conn, err := handover.Conn(links[i])
		if err != nil {
			u.log.Error("an old process cannot be reached", zap.Int("pid", last.PID), zap.Error(err))
			continue
		}
		link := u.exchange.Connect(conn)
		u.addOld(last, link)
		go u.watchOld(last, link)
	}
	running := u.exchange.Old()
	for pid := range o.Parcel.Counts {
		if running[pid] == nil {
			u.exchange.RemoveOld(pid)
		}
	}
	u.exchange.TakeCharge()
	u.log.Info("took over from the old process", zap.Int("pid", u.system.pid()), zap.String("version", version))
}
