package eventloop

import (
	"fmt"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop/internal/sys"
	"github.com/caddy-ioloop/ioloop/internal/clock"
	"github.com/caddy-ioloop/ioloop/internal/loophost"
)

const (
	// lateReplyWait is how long a reply may still come to a closed flow's port.
	lateReplyWait = 5 * time.Second

	// portTries is how many random ports a new flow looks at to find one that is not in quarantine.
	portTries = 16

	quarantineTick   = time.Second / 8
	quarantinePlaces = 1 << 17
)

var errPortsInQuarantine = fmt.Errorf("the free ports may still get replies from that peer for closed flows: %w", syscall.EADDRNOTAVAIL)

// A quarantine has the paths on which a late reply may come. The kernel would soon give such a port to another
// flow, which would take that reply for its own. Two paths may share a place, which only costs another try.
type quarantine [quarantinePlaces]atomic.Uint32 // until when, in ticks

// placeOf has no seed, so that it is the same in the next process. The ports towards one peer never share a place.
func placeOf(path *sys.Path) uint32 {
	const multiplier = 16777619 // FNV's
	remote, local := path.Remote(), path.Local()
	hash := uint32(remote.Port())
	for _, ip := range [...][16]byte{remote.Addr().As16(), local.Addr().As16()} {
		for _, b := range ip {
			hash = (hash ^ uint32(b)) * multiplier
		}
	}
	return (hash*multiplier + uint32(local.Port())) % quarantinePlaces
}

func (q *quarantine) add(place uint32, wait time.Duration) {
	until := uint32((clock.Now()+wait)/quarantineTick) + 1
	for before := q[place].Load(); before < until && !q[place].CompareAndSwap(before, until); {
		before = q[place].Load()
	}
}

func (q *quarantine) has(path *sys.Path) bool {
	until := q[placeOf(path)].Load()
	return until != 0 && until > uint32(clock.Now()/quarantineTick)
}

// quarantineIfOwed is for a dialled flow that has been closed.
func (f *Flow) quarantineIfOwed() {
	wait := lateReplyWait - f.IdleFor()
	if wait > 0 && (f.replies.owed > 0 || f.replies.unasked) {
		flowBudget.quarantine.add(placeOf(&f.path), wait)
	}
}

func (*loopHost) Quarantine() loophost.Quarantine {
	waits, now := loophost.Quarantine{}, clock.Now()
	for place := range uint32(quarantinePlaces) {
		if until := time.Duration(flowBudget.quarantine[place].Load()) * quarantineTick; until > now {
			waits[place] = until - now
		}
	}
	return waits
}

func (*loopHost) AddQuarantine(waits loophost.Quarantine) {
	for place, wait := range waits {
		flowBudget.quarantine.add(place%quarantinePlaces, wait)
	}
}
