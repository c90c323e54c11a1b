package eventloop

import (
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop/drop"
)

const dropReportInterval = time.Minute

// A SocketBufferError reports that the kernel drops datagrams because a socket's
// buffer is full. A loop reports each Reason at most once a minute.
type SocketBufferError struct {
	Reason drop.Reason // drop.ReceiveBuffer or drop.SendBuffer
}

func (e *SocketBufferError) Error() string {
	if e.Reason == drop.SendBuffer {
		return "datagrams are dropped because a socket's send buffer is full; raise the sysctl net.core.wmem_max to 4194304, or if it is there, the link is too slow for them"
	}
	return "datagrams are dropped because a socket's receive buffer is full; raise the sysctl net.core.rmem_max to 4194304, or if it is there, net.core.rmem_default above 8388608"
}

// Drop counts datagrams that the caller drops, with those of the flow's socket.
func (f *Flow) Drop(reason drop.Reason, n int) { f.home.drop(reason, n) }

// Drops returns the counts that the flow adds to. A dialled flow that an accepted
// one owns shares those of that one's socket, and all others share the loop's.
func (f *Flow) Drops() *drop.Counts { return f.home.drops }

func (s *DatagramSocket) drop(reason drop.Reason, n int) {
	if n == 0 {
		return
	}
	s.drops.Add(reason, n)
	l := s.loop
	if next := &l.datagrams.nextReport[reason]; reason <= drop.SendBuffer && l.clock >= *next {
		*next = l.clock + dropReportInterval
		l.ready.Push(plainTask(func() { l.options.Report(&SocketBufferError{reason}) }))
	}
}
