package eventloop

import (
	"sync/atomic"
	"time"
)

const dropReportInterval = time.Minute

// A DropReason says why a datagram was dropped. Its String is the name in logs and metrics.
type DropReason uint8

// Every dropped datagram has one of these reasons.
const (
	DropReceiveBuffer DropReason = iota // the kernel had no room for it before it was read
	DropSendBuffer                      // the kernel had no room to send it
	DropSendError                       // there was no route, or a firewall refused it
	DropTooLarge                        // it was larger than the protocol allows
	DropQueueFull                       // its flow held too much already for a receiver to come
	DropUndelivered                     // its flow was closed before a receiver took it
	DropOverLimit                       // there was no room for another flow
	DropThrottled                       // it was over a rate limit
	DropLate                            // it was a reply to a flow that had been closed
	DropStranger                        // it came to a dialled flow from somebody other than the peer

	// NumDropReasons is the size of an array that has a place for each DropReason.
	NumDropReasons DropReason = iota
)

var dropNames = [NumDropReasons]string{
	DropReceiveBuffer: "receive_buffer",
	DropSendBuffer:    "send_buffer",
	DropSendError:     "send_error",
	DropTooLarge:      "too_large",
	DropQueueFull:     "queue_full",
	DropUndelivered:   "undelivered",
	DropOverLimit:     "over_limit",
	DropThrottled:     "throttled",
	DropLate:          "late",
	DropStranger:      "stranger",
}

func (r DropReason) String() string { return dropNames[r] }

// Drops counts dropped datagrams by reason. Any goroutine may use it.
type Drops struct{ counts [NumDropReasons]atomic.Int64 }

// Add counts n more.
func (d *Drops) Add(reason DropReason, n int) { d.counts[reason].Add(int64(n)) }

// Count returns how many have been dropped for a reason.
func (d *Drops) Count(reason DropReason) int64 { return d.counts[reason].Load() }

// A SocketBufferError reports that the kernel drops datagrams because a socket's
// buffer is full. A loop reports each Reason at most once a minute.
type SocketBufferError struct {
	Reason DropReason // DropReceiveBuffer or DropSendBuffer
}

func (e *SocketBufferError) Error() string {
	if e.Reason == DropSendBuffer {
		return "datagrams are dropped because a socket's send buffer is full; raise the sysctl net.core.wmem_max to 4194304, or if it is there, the link is too slow for them"
	}
	return "datagrams are dropped because a socket's receive buffer is full; raise the sysctl net.core.rmem_max to 4194304, or if it is there, net.core.rmem_default above 8388608"
}

// Drop counts datagrams that the caller drops, with those of the flow's socket.
func (f *Flow) Drop(reason DropReason, n int) { f.home.drop(reason, n) }

// Drops returns the counts that the flow adds to. A dialled flow that an accepted
// one owns shares those of that one's socket, and all others share the loop's.
func (f *Flow) Drops() *Drops { return f.home.drops }

func (s *DatagramSocket) drop(reason DropReason, n int) {
	if n == 0 {
		return
	}
	s.drops.Add(reason, n)
	l := s.loop
	if next := &l.datagrams.nextReport[reason]; reason <= DropSendBuffer && l.clock >= *next {
		*next = l.clock + dropReportInterval
		l.ready.Push(plainTask(func() { l.options.Report(&SocketBufferError{reason}) }))
	}
}
