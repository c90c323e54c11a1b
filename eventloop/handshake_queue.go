package eventloop

import (
	"container/list"
	"sync/atomic"
)

// maxStarting is how many of a loop's handshakes may be waiting for a processor.
const maxStarting = 2

// A handshakeQueue lets the steps of handshakes go to the scheduler only as fast as they get processors.
// So a loop that wakes finds a few steps ahead of it, and not a whole burst. A step counts only until
// it runs, so one that then blocks on a certificate or waits for its peer keeps no other back.
type handshakeQueue struct {
	waiting  list.List // of *handshake
	starting atomic.Int32
	stalled  atomic.Bool // the loop wants to hear when a step has started
}

// add puts handshakes that have begun before new ones, so that a burst holds little memory.
func (q *handshakeQueue) add(h *handshake) {
	if h.arrived != nil {
		q.waiting.PushFront(h)
	} else {
		q.waiting.PushBack(h)
	}
	q.advance()
}

func (q *handshakeQueue) advance() {
	for q.waiting.Len() > 0 {
		if q.starting.Load() >= maxStarting {
			q.stalled.Store(true)
			if q.starting.Load() >= maxStarting {
				return
			}
		}
		if h := q.waiting.Remove(q.waiting.Front()).(*handshake); !h.Done() {
			q.starting.Add(1)
			h.startStep()
		}
	}
}

// started is called on the handshake's goroutine.
func (q *handshakeQueue) started(l *Loop) {
	q.starting.Add(-1)
	if q.stalled.CompareAndSwap(true, false) {
		l.Post(q.advance)
	}
}
