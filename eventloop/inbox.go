package eventloop

import (
	"sync"
	"sync/atomic"

	"github.com/caddy-ioloop/ioloop/eventloop/internal/ring"
)

// inbox is the one part of a Loop that other goroutines write to.
type inbox struct {
	sync.Mutex
	posted []task
	spare  []task
	filled atomic.Bool
	closed bool

	// arrivals stay here until the moment they are served, so that they can be taken back from a loop that is stuck.
	arrivals ring.Ring[arrival]
}

// Post has the loop call f, in the order of posting. Any goroutine may call it.
// If the loop has been closed, f never runs and Post returns false.
func (l *Loop) Post(f func()) bool { return l.post(plainTask(f)) }

func (l *Loop) post(t task) bool {
	l.inbox.Lock()
	defer l.inbox.Unlock()
	return l.postLocked(t)
}

func (l *Loop) postLocked(t task) bool {
	if l.inbox.closed {
		return false
	}
	l.inbox.posted = append(l.inbox.posted, t)
	if len(l.inbox.posted) == 1 {
		l.inbox.filled.Store(true)
		l.poller.Wake()
	}
	return true
}

func (l *Loop) queuePosted() {
	if !l.inbox.filled.Load() {
		return
	}
	l.inbox.Lock()
	posted := l.inbox.posted
	l.inbox.posted = l.inbox.spare
	l.inbox.filled.Store(false)
	l.inbox.Unlock()

	for _, t := range posted {
		l.ready.Push(t)
	}
	clear(posted)
	l.inbox.spare = posted[:0]
}
