package upstream

import (
	"errors"
	"sync/atomic"

	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/layer4"
)

// A tester is the part of a verdict that makes connections of its own. Routes and configs
// that ask for the same share one, so a reload neither adds connections nor upsets their rhythm.
type tester struct {
	member *member
	loop   *eventloop.Loop
	entry  atomic.Pointer[entry] // the newest config's, whose certificates are the freshest
	upAt   atomic.Int64          // when an outage last ended

	users int                         // guarded by the registry's lock
	life  *eventloop.Future[struct{}] // only the loop touches it
}

func (t *tester) use(e *entry) {
	if t.users++; t.loop == nil {
		t.member, t.loop = e.member, testLoopFor(e)
	}
	if t.users == 1 || e.pool.revivedAt == 0 {
		t.entry.Store(e)
	}
}

// drop undoes one use.
func (t *tester) drop() {
	if t.users--; t.users == 0 {
		t.loop.Post(func() { t.owner().Cancel() })
	}
}

// owner ends with the last use. Call it on the loop.
func (t *tester) owner() *eventloop.Future[struct{}] {
	if t.life == nil {
		t.life = eventloop.NewFuture[struct{}](t.loop)
	}
	return t.life
}

// membersPerTestLoop is few enough for one loop to check them all several times a second.
const membersPerTestLoop = 2000

// testLoops run checks and probes, and no handlers, so a handler that blocks cannot freeze a verdict.
// They last until the process exits. The registry's lock guards the slice.
var testLoops []*eventloop.Loop

// startFirstTestLoop is for the start of a config, which can still fail.
func startFirstTestLoop() error {
	registry.Lock()
	defer registry.Unlock()
	if len(testLoops) > 0 {
		return nil
	}
	return addTestLoop()
}

func addTestLoop() error {
	loop, err := eventloop.New(eventloop.Options{Report: logTestLoopTrouble, Blocked: func(string) {}})
	if err == nil {
		go loop.Run()
		testLoops = append(testLoops, loop)
	}
	return err
}

// logTestLoopTrouble leaves out slow callbacks, which delay no client here.
func logTestLoopTrouble(err error) {
	if _, slow := errors.AsType[*eventloop.SlowCallbackError](err); !slow {
		layer4.Log().Error("trouble on a loop that checks upstreams", zap.Error(err))
	}
}

func testLoopFor(e *entry) *eventloop.Loop {
	if n := len(testLoops); n < len(layer4.Loops()) && len(registry.byName) > n*membersPerTestLoop {
		_ = addTestLoop() // those that there are will do
	}
	return testLoops[e.seed%uint64(len(testLoops))]
}
