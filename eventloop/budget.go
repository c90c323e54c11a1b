package eventloop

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

// A purpose is what descriptors are wanted for. Each may fill less of the budget than the one before it.
type purpose uint8

const (
	fromReserve purpose = iota // a probe, or a shared port's client, which may use half the reserve
	forDial                    // a further need of a client that has been accepted
	forClient                  // a new client, which leaves some room for those needs
	forPipe                    // splicing, which only saves time
	purposes
)

// descriptors is shared by all loops, as the limit is.
var descriptors budget

// A budget counts the descriptors of streams, flows and pipes, so that a client is accepted only if it can be served.
type budget struct {
	used      atomic.Int64
	spares    atomic.Int64 // those of used that are kept for a dial, and are not open yet
	datagrams atomic.Int64 // those of used that are UDP sockets
	dials     atomic.Int64 // those of used that were taken forDial

	// assuredDials is how many of those there may be whatever the ceiling. Clients can be over it, on a shared
	// port or because the budget has shrunk, and they will not leave while they wait for their dials.
	assuredDials atomic.Int64

	ceilings    [purposes]atomic.Int64 // for used
	nextMeasure atomic.Int64           // by clock.Now
	listed      atomic.Int64           // see countOthers
	listing     atomic.Bool

	mutex    sync.Mutex // taken only in a shortage
	claims   [forPipe]list.List
	waiting  atomic.Int32 // claims
	retrying bool

	pools sync.Map // whose keys are the Futures of WaitShortage
}

// take reports whether there was room for n more.
func (b *budget) take(n int64, p purpose) bool {
	for {
		used := b.used.Load()
		if used+n > b.ceilings[p].Load() && (p != forDial || b.dials.Load()+n > b.assuredDials.Load()) {
			return false
		}
		if b.used.CompareAndSwap(used, used+n) {
			b.countDials(n, p)
			return true
		}
	}
}

func (b *budget) countDials(n int64, p purpose) {
	if p == forDial {
		b.dials.Add(n)
	}
}

// releaseFor is release for descriptors that may have been taken forDial.
func (b *budget) releaseFor(n int64, p purpose) {
	b.countDials(-n, p)
	b.release(n)
}

func (b *budget) release(n int64) {
	b.used.Add(-n)
	if b.waiting.Load() > 0 {
		b.grant()
	}
}

// datagramLimit is how many UDP sockets there may be: half of what clients may have.
func (b *budget) datagramLimit() int64 { return b.ceilings[forClient].Load() / 2 }

func (b *budget) takeForDatagrams() bool {
	b.refresh()
	if b.datagrams.Add(1) <= b.datagramLimit() && b.take(1, forClient) {
		return true
	}
	b.datagrams.Add(-1)
	return false
}

func (b *budget) releaseForDatagrams() {
	b.datagrams.Add(-1)
	b.release(1)
}

// refresh measures, unless that was done lately. Call it before take.
func (b *budget) refresh() {
	if isDue(&b.nextMeasure, measureInterval) {
		b.measure()
	}
}

// isDue is true for one caller in each interval. It keeps the next time, by clock.Now, in next.
func isDue(next *atomic.Int64, interval time.Duration) bool {
	now, due := clock.Now(), next.Load()
	return int64(now) >= due && next.CompareAndSwap(due, int64(now+interval))
}

func (b *budget) measure() {
	limit := sys.DescriptorLimit()
	free := max(limit-b.countOthers(), 0)
	reserve := min(max(limit/10, minReserve), maxReserve, free/2)
	ours := free - reserve
	b.ceilings[fromReserve].Store(ours + reserve/2)
	b.ceilings[forDial].Store(ours)
	b.ceilings[forClient].Store(ours - min(ours/16, maxHeadroom))
	b.ceilings[forPipe].Store(ours / 2)
	b.assuredDials.Store(reserve / 4)
}

func (b *budget) open() int64 { return b.used.Load() - b.spares.Load() }

// countOthers returns how many descriptors the process has open outside the budget.
func (b *budget) countOthers() int64 {
	if all := sys.OpenDescriptors(); all > 0 {
		return max(all-b.open(), 0)
	}
	// Before Linux 6.2 they have to be listed, which takes too long for a loop. The last result will do.
	if b.listing.CompareAndSwap(false, true) {
		go b.listOthers()
	}
	return b.listed.Load()
}

func (b *budget) listOthers() {
	const rest = 100 // times as long as the work
	began := time.Now()
	if entries, err := os.ReadDir(sys.DescriptorDirectory); err == nil {
		b.listed.Store(max(int64(len(entries))-b.open(), 0))
	}
	time.AfterFunc(rest*time.Since(began), func() { b.listing.Store(false) })
}

// overdrawn is for n descriptors that the budget allowed and the kernel refused.
// Until the next measure, there is room only for those that are open.
func (b *budget) overdrawn(n int64) {
	b.nextMeasure.Store(int64(clock.Now() + measureInterval))
	b.assuredDials.Store(0)
	for p := range b.ceilings {
		b.ceilings[p].Store(min(b.ceilings[p].Load(), b.open()-n))
	}
}

// A claim is a wait for descriptors. It belongs to one loop.
type claim struct {
	loop    *Loop
	count   int64
	purpose purpose
	granted func()        // nil once it is cancelled
	place   *list.Element // under the budget's mutex
}

// wait has l call granted once n descriptors have been taken for it. Claims for one purpose are served in order.
func (b *budget) wait(l *Loop, n int64, p purpose, granted func()) *claim {
	c := &claim{loop: l, count: n, purpose: p, granted: granted}
	b.mutex.Lock()
	c.place = b.claims[p].PushBack(c)
	b.waiting.Add(1)
	b.mutex.Unlock()
	b.grant()
	return c
}

// cancel may be called on a nil claim, and on one that has been granted.
func (b *budget) cancel(c *claim) {
	if c == nil {
		return
	}
	c.granted = nil
	b.mutex.Lock()
	defer b.mutex.Unlock()
	b.dequeue(c)
}

func (b *budget) dequeue(c *claim) {
	if c.place != nil {
		b.claims[c.purpose].Remove(c.place)
		b.waiting.Add(-1)
		c.place = nil
	}
}

func (b *budget) grant() {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	for _, p := range [...]purpose{forDial, forClient} {
		for b.claims[p].Len() > 0 {
			c := b.claims[p].Front().Value.(*claim)
			if !b.take(c.count, p) {
				break
			}
			b.dequeue(c)
			if !c.loop.Post(c.settle) {
				b.countDials(-c.count, p)
				b.used.Add(-c.count)
			}
		}
	}
	if b.waiting.Load() > 0 && !b.retrying {
		b.retrying = true
		time.AfterFunc(measureInterval, b.retry)
	}
}

// retry is there because nothing tells when the rest of the program closes a descriptor, or the limit is raised.
func (b *budget) retry() {
	b.mutex.Lock()
	b.retrying = false
	b.mutex.Unlock()
	b.measure()
	if b.grant(); b.waiting.Load() > 0 {
		b.announceShortage()
	}
}

func (c *claim) settle() {
	if c.granted == nil {
		descriptors.releaseFor(c.count, c.purpose)
		return
	}
	c.granted()
}
