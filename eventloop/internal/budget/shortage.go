package budget

import (
	"container/list"
	"time"
)

// A Loop runs what is posted to it, unless it has been closed.
type Loop interface{ Post(func()) bool }

// A Claim is a wait for descriptors. It belongs to one loop.
type Claim struct {
	budget  *Budget
	loop    Loop
	count   int64
	purpose Purpose
	granted func()        // nil once it is cancelled
	place   *list.Element // under the budget's mutex
}

// Wait has l call granted once n descriptors have been taken for it. Claims for one purpose are served in order.
func (b *Budget) Wait(l Loop, n int64, p Purpose, granted func()) *Claim {
	c := &Claim{budget: b, loop: l, count: n, purpose: p, granted: granted}
	b.mutex.Lock()
	c.place = b.claims[p].PushBack(c)
	b.waiting.Add(1)
	b.mutex.Unlock()
	b.grant()
	return c
}

// Cancel may be called on a nil claim, and on one that has been granted.
func (b *Budget) Cancel(c *Claim) {
	if c == nil {
		return
	}
	c.granted = nil
	b.mutex.Lock()
	defer b.mutex.Unlock()
	b.dequeue(c)
}

func (b *Budget) dequeue(c *Claim) {
	if c.place != nil {
		b.claims[c.purpose].Remove(c.place)
		b.waiting.Add(-1)
		c.place = nil
	}
}

func (b *Budget) grant() {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	for _, p := range [...]Purpose{ForDial, ForClient} {
		for b.claims[p].Len() > 0 {
			c := b.claims[p].Front().Value.(*Claim)
			if !b.Take(c.count, p) {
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
func (b *Budget) retry() {
	b.mutex.Lock()
	b.retrying = false
	b.mutex.Unlock()
	b.Measure()
	b.grant()
	if b.waiting.Load() > 0 {
		b.AnnounceShortage()
	}
}

func (c *Claim) settle() {
	if c.granted == nil {
		c.budget.ReleaseFor(c.count, c.purpose)
		return
	}
	c.granted()
}

// Short reports whether anybody is waiting for descriptors.
func (b *Budget) Short() bool { return b.waiting.Load() > 0 }

// OnShortage has f called, on any goroutine, at each AnnounceShortage until stop.
func (b *Budget) OnShortage(f func()) (stop func()) {
	b.listeners.Store(&f, nil)
	return func() { b.listeners.Delete(&f) }
}

// AnnounceShortage asks those who hold descriptors that they can do without to give them up.
func (b *Budget) AnnounceShortage() {
	for f := range b.listeners.Range {
		(*f.(*func()))()
	}
}
