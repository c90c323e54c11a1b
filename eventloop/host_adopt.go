package eventloop

import (
	"syscall"

	"github.com/caddy-ioloop/ioloop/eventloop/internal/budget"
	"github.com/caddy-ioloop/ioloop/eventloop/internal/sys"
)

func (h *loopHost) Adopt(conn syscall.Conn, accept func(*Stream), standIns ...*Loop) error {
	l := (*Loop)(h)
	descriptors.Refresh()
	if !descriptors.Take(perClient, budget.FromReserve) {
		descriptors.AnnounceShortage()
		return errOverBudget
	}
	fd, err := duplicate(conn)
	if err != nil {
		descriptors.Release(perClient)
		return err
	}
	descriptors.AddSpares(1)
	sys.InlineUrgentData(fd)
	client := arrival{fd: fd, remote: sys.RemoteAddr(fd), accept: accept, standIns: standIns}
	if l.Stuck() {
		client.deal(nil, l)
	} else if !l.receive(client, false) {
		client.drop()
		return ErrCanceled
	}
	return nil
}

func (*loopHost) Detach(s *Stream, done func(unread []byte)) {
	if s.state == open {
		s.extra().linger.detached = done
		s.end(detaching, CauseHandedBack, nil)
	}
}

func (*loopHost) Filtered(s *Stream) bool {
	for t := range s.transports {
		if f, ok := t.(interface{ active() bool }); ok && f.active() {
			return true
		}
	}
	return false
}
