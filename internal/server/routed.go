package server

import (
	"sync"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
)

// routedCheck is how often the last clients of an ended config are looked at. Counting
// them as they come and go would cost every connection something, for the sake of a reload.
const routedCheck = 100 * time.Millisecond

// AwaitRouted returns once each client of the servers, which must get no new ones, has reached
// a Terminal handler or closed. It must not be called from a loop.
func (p *Process) AwaitRouted(servers []*Settings) {
	ended := map[*Settings]bool{}
	for _, s := range servers {
		ended[s] = true
	}
	var loops sync.WaitGroup
	for _, w := range p.allWorkers() {
		loops.Add(1)
		var routing []client
		collect := func(c client) {
			if ended[c.kept().server] && isRouting(c) {
				routing = append(routing, c)
			}
		}
		scan := func() { w.scan(new(int), collect, func() { w.whenRouted(routing, loops.Done) }) }
		w.loop.Post(func() { eventloop.CallLater(w.loop, routedCheck, scan) }) // after those that are being accepted
	}
	loops.Wait()
}

func isRouting(c client) bool { return !c.Closed() && !c.known().Routed() }

func (w *Worker) whenRouted(routing []client, done func()) {
	for len(routing) > 0 && !isRouting(routing[0]) {
		routing[0], routing = nil, routing[1:]
	}
	if len(routing) == 0 {
		done()
		return
	}
	eventloop.CallLater(w.loop, routedCheck, func() { w.whenRouted(routing, done) })
}
