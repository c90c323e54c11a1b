// Package budget shares out the descriptors that the process may have open.
package budget

import (
	"container/list"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop/internal/sys"
	"github.com/caddy-ioloop/ioloop/internal/clock"
)

const (
	// A tenth of the limit, within these bounds, is kept free for the rest of the program, beyond what that has open.
	minReserve, maxReserve = 32, 1024
	// New clients leave a sixteenth of the budget, up to this, for the further needs of those that have been accepted.
	maxHeadroom = 256

	// measureInterval is how long the limit, and the count of the program's other descriptors, are trusted.
	measureInterval = 100 * time.Millisecond
)

// A Purpose is what descriptors are wanted for. Each may fill less of the budget than the one before it.
type Purpose uint8

// These are the purposes.
const (
	FromReserve Purpose = iota // a probe, or a shared port's client, which may use half the reserve
	ForDial                    // a further need of a client that has been accepted
	ForClient                  // a new client, which leaves some room for those needs
	Optional                   // what the program can do without, such as a pipe for splicing
	purposes
)

// A Budget counts the descriptors of streams, flows and pipes, so that a client is accepted only if it can be served.
// Any goroutine may use it. It has no room until Measure or Refresh.
type Budget struct {
	used      atomic.Int64
	spares    atomic.Int64 // those of used that are kept for a dial, and are not open yet
	datagrams atomic.Int64 // those of used that are UDP sockets
	dials     atomic.Int64 // those of used that were taken ForDial

	// assuredDials is how many of those there may be whatever the ceiling. Clients can be over it, on a shared
	// port or because the budget has shrunk, and they will not leave while they wait for their dials.
	assuredDials atomic.Int64

	ceilings    [purposes]atomic.Int64 // for used
	nextMeasure atomic.Int64           // by clock.Now
	listed      atomic.Int64           // see countOthers
	listing     atomic.Bool

	mutex    sync.Mutex // taken only in a shortage
	claims   [Optional]list.List
	waiting  atomic.Int32 // claims
	retrying bool

	listeners sync.Map // of shortages; the keys are *func()
}

// Take reports whether there was room for n more.
func (b *Budget) Take(n int64, p Purpose) bool {
	for {
		used := b.used.Load()
		if used+n > b.ceilings[p].Load() && (p != ForDial || b.dials.Load()+n > b.assuredDials.Load()) {
			return false
		}
		if b.used.CompareAndSwap(used, used+n) {
			b.countDials(n, p)
			return true
		}
	}
}

func (b *Budget) countDials(n int64, p Purpose) {
	if p == ForDial {
		b.dials.Add(n)
	}
}

// ReleaseFor gives back n descriptors that were taken for any purpose.
func (b *Budget) ReleaseFor(n int64, p Purpose) {
	b.countDials(-n, p)
	b.Release(n)
}

// Release gives back n descriptors that were not taken ForDial.
func (b *Budget) Release(n int64) {
	b.used.Add(-n)
	if b.waiting.Load() > 0 {
		b.grant()
	}
}

// AddSpares counts descriptors that have been taken for a later dial, and are not open yet.
func (b *Budget) AddSpares(n int64) { b.spares.Add(n) }

// Usage returns how many descriptors are taken, and how many of those are spares and were taken ForDial.
func (b *Budget) Usage() (all, spares, dials int64) {
	return b.used.Load(), b.spares.Load(), b.dials.Load()
}

// Room returns how many more descriptors can be taken for a purpose.
func (b *Budget) Room(p Purpose) int64 { return b.ceilings[p].Load() - b.used.Load() }

// Datagrams returns how many descriptors are taken for UDP sockets.
func (b *Budget) Datagrams() int64 { return b.datagrams.Load() }

// DatagramLimit is how many UDP sockets there may be: half of what clients may have.
func (b *Budget) DatagramLimit() int64 { return b.ceilings[ForClient].Load() / 2 }

// TakeForDatagrams reports whether there was room for another UDP socket.
func (b *Budget) TakeForDatagrams() bool {
	b.Refresh()
	if b.datagrams.Add(1) <= b.DatagramLimit() && b.Take(1, ForClient) {
		return true
	}
	b.datagrams.Add(-1)
	return false
}

// ReleaseForDatagrams gives back the descriptor of a UDP socket.
func (b *Budget) ReleaseForDatagrams() {
	b.datagrams.Add(-1)
	b.Release(1)
}

// Refresh measures, unless that was done lately. Call it before Take.
func (b *Budget) Refresh() {
	if clock.IsDue(&b.nextMeasure, measureInterval) {
		b.Measure()
	}
}

// Measure sizes the budget by the limit, and by what the rest of the program has open.
func (b *Budget) Measure() {
	limit := sys.DescriptorLimit()
	free := max(limit-b.countOthers(), 0)
	reserve := min(max(limit/10, minReserve), maxReserve, free/2)
	ours := free - reserve
	b.ceilings[FromReserve].Store(ours + reserve/2)
	b.ceilings[ForDial].Store(ours)
	b.ceilings[ForClient].Store(ours - min(ours/16, maxHeadroom))
	b.ceilings[Optional].Store(ours / 2)
	b.assuredDials.Store(reserve / 4)
}

func (b *Budget) open() int64 { return b.used.Load() - b.spares.Load() }

// countOthers returns how many descriptors the process has open outside the budget.
func (b *Budget) countOthers() int64 {
	if all := sys.OpenDescriptors(); all > 0 {
		return max(all-b.open(), 0)
	}
	// Before Linux 6.2 they have to be listed, which takes too long for a loop. The last result will do.
	if b.listing.CompareAndSwap(false, true) {
		go b.listOthers()
	}
	return b.listed.Load()
}

func (b *Budget) listOthers() {
	const rest = 100 // times as long as the work
	began := time.Now()
	if entries, err := os.ReadDir(sys.DescriptorDirectory); err == nil {
		b.listed.Store(max(int64(len(entries))-b.open(), 0))
	}
	time.AfterFunc(rest*time.Since(began), func() { b.listing.Store(false) })
}

// Overdrawn is for n descriptors that the budget allowed and the kernel refused.
// Until the next measure, there is room only for those that are open.
func (b *Budget) Overdrawn(n int64) {
	b.nextMeasure.Store(int64(clock.Now() + measureInterval))
	b.assuredDials.Store(0)
	for p := range b.ceilings {
		b.ceilings[p].Store(min(b.ceilings[p].Load(), b.open()-n))
	}
}
