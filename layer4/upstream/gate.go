package upstream

import (
	"container/list"
	"sync"

	"github.com/caddy-ioloop/ioloop/eventloop"
)

// A gate keeps checks and probes to a part of the process's descriptors, or those of silent
// upstreams would take them all from the clients. The rest wait, in order, so that each gets its turn.
type gate struct {
	divisor int // of the descriptor limit

	lock    sync.Mutex
	running int
	waiting list.List // of turn
}

type turn struct {
	owner *eventloop.Future[struct{}]
	start func() *checkRun
}

// Upstreams that are known not to work have their own gate, so that their timeouts delay no check of the others.
var workingGate, brokenGate = gate{divisor: 4}, gate{divisor: 8}

func gateFor(broken bool) *gate {
	if broken {
		return &brokenGate
	}
	return &workingGate
}

// enter has the owner's loop call start when there is room, unless the owner ends first.
func (g *gate) enter(owner *eventloop.Future[struct{}], start func() *checkRun) {
	g.lock.Lock()
	defer g.lock.Unlock()
	g.waiting.PushBack(turn{owner, start})
	g.admit()
}

func (g *gate) leave() {
	g.lock.Lock()
	defer g.lock.Unlock()
	g.running--
	g.admit()
}

func (g *gate) admit() {
	for room := max(eventloop.DescriptorLimit()/g.divisor, 1); g.running < room && g.waiting.Len() > 0; g.running++ {
		t := g.waiting.Remove(g.waiting.Front()).(turn)
		t.owner.Loop().Post(func() {
			// As bulk work, so that answers are read while thousands of checks start.
			eventloop.CallBulk(t.owner.Loop(), func() { g.run(t) })
		})
	}
}

func (g *gate) run(t turn) {
	if t.owner.Done() {
		g.leave()
		return
	}
	t.start().sockets.AddDoneCallback(func(struct{}, error) { g.leave() })
}
