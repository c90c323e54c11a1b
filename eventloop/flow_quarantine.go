package eventloop

import (
	"fmt"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop/internal/sys"
	"github.com/caddy-ioloop/ioloop/internal/clock"
)

const (
	// lateReplyWait is how long a reply may still come to a closed flow's port.
	lateReplyWait = 5 * time.Second

	// portTries is how many random ports a new flow looks at to find one that is not in quarantine.
	portTries = 16

	quarantineTick = time.Second / 8
)

var errPortsInQuarantine = fmt.Errorf("the free ports may still get replies from that peer for closed flows: %w", syscall.EADDRNOTAVAIL)

// A quarantine has the paths on which a late reply may come. The kernel would soon give such a port to another
// flow, which would take that reply for its own. Two paths may share a place, which only costs another try.
type quarantine [1 << 17]atomic.Uint32 // until when, in ticks

func (q *quarantine) place(path *sys.Path) *atomic.Uint32 { return &q[hashPath(path)%uint64(len(q))] }

func (q *quarantine) add(path *sys.Path, wait time.Duration) {
	place, until := q.place(path), uint32((clock.Now()+wait)/quarantineTick)+1
	for before := place.Load(); before < until && !place.CompareAndSwap(before, until); {
		before = place.Load()
	}
}

func (q *quarantine) has(path *sys.Path) bool {
	until := q.place(path).Load()
	return until != 0 && until > uint32(clock.Now()/quarantineTick)
}

// quarantineIfOwed is for a dialled flow that has been closed.
func (f *Flow) quarantineIfOwed() {
	wait := lateReplyWait
	if f.cause != CauseDone && f.cause != CauseIdleTimeout {
		wait -= f.IdleFor() // its port may be what it was closed for
	}
	if wait > 0 && (f.replies.owed > 0 || f.replies.unasked) {
		flowBudget.quarantine.add(&f.path, wait)
	}
}
