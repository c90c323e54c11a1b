package health

import (
	"container/list"
	"sync"

	"github.com/caddy-ioloop/ioloop/eventloop"
)

// A limit keeps tests to a part of the process's descriptors, or those of silent
// upstreams would take them all from the clients. The rest wait, in order, so that each gets its turn.
type limit struct {
	divisor int // of the descriptor limit

	lock    sync.Mutex
	running int
	waiting list.List // of turn
}

type turn struct {
	owner *eventloop.Future[struct{}]
	start func() (sockets *eventloop.Future[struct{}])
}

// enter has the owner's loop call start when there is room, unless the owner ends first.
func (l *limit) enter(owner *eventloop.Future[struct{}], start func() *eventloop.Future[struct{}]) {
	l.lock.Lock()
	defer l.lock.Unlock()
	l.waiting.PushBack(turn{owner, start})
	l.admit()
}

func (l *limit) leave() {
	l.lock.Lock()
	defer l.lock.Unlock()
	l.running--
	l.admit()
}

func (l *limit) admit() {
	for room := max(eventloop.DescriptorLimit()/l.divisor, 1); l.running < room && l.waiting.Len() > 0; l.running++ {
		t := l.waiting.Remove(l.waiting.Front()).(turn)
		t.owner.Loop().Post(func() {
			// As bulk work, so that answers are read while thousands of checks start.
			eventloop.CallBulk(t.owner.Loop(), func() { l.run(t) })
		})
	}
}

func (l *limit) run(t turn) {
	if t.owner.Done() {
		l.leave()
		return
	}
	t.start().AddDoneCallback(func(struct{}, error) { l.leave() })
}
