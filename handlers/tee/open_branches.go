package tee

import (
	"container/list"

	"github.com/caddy-ioloop/ioloop/eventloop"
)

// evictedAtOnce is how many of a loop's branches go each time that it hears of a shortage.
const evictedAtOnce = 64

// openBranches are those of one loop, oldest first. They keep to descriptors that no client needs.
type openBranches struct {
	loop      *eventloop.Loop
	live      list.List
	finishing list.List // their clients have gone
	watching  bool      // for a shortage
}

func newOpenBranches(loop *eventloop.Loop) *openBranches { return &openBranches{loop: loop} }

// makeRoom reports whether another branch may start: on a spare descriptor, or on that of one whose client has gone.
func (o *openBranches) makeRoom() bool {
	return eventloop.HasSpareDescriptors() || evictOldest(&o.finishing)
}

func evictOldest(branches *list.List) bool {
	oldest := branches.Front()
	if oldest != nil {
		oldest.Value.(*branch).evict()
	}
	return oldest != nil
}

func (o *openBranches) add(b *branch) {
	b.place = o.live.PushBack(b)
	o.watch()
}

func (o *openBranches) finish(b *branch) {
	if b.place != nil {
		o.live.Remove(b.place)
		b.place = o.finishing.PushBack(b)
	}
}

func (o *openBranches) remove(b *branch) {
	if b.place != nil {
		o.live.Remove(b.place) // a list ignores another's element
		o.finishing.Remove(b.place)
		b.place = nil
	}
}

// watch has branches give way when a client waits for a descriptor.
func (o *openBranches) watch() {
	if o.watching {
		return
	}
	o.watching = true
	eventloop.WaitShortage(o.loop).AddDoneCallback(func(_ struct{}, err error) {
		o.watching = false
		if err != nil {
			return
		}
		for range evictedAtOnce {
			if !evictOldest(&o.finishing) && !evictOldest(&o.live) {
				return
			}
		}
		o.watch()
	})
}
