package health

import (
	"runtime"
	"sync"

	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/clock"
	"github.com/caddy-ioloop/ioloop/layer4/upstream/internal/sideloop"
)

// upstreamsPerLoop is few enough for one loop to check them all several times a second.
const upstreamsPerLoop = 2000

// A Lab has the loops that run a process's tests. They run no handlers, so a handler that
// blocks cannot freeze a verdict. They last until the process exits.
type Lab struct {
	log *zap.Logger

	// Upstreams that are known not to work have their own limit, so that their timeouts delay no check of the others.
	working, broken limit

	lock    sync.Mutex
	loops   []*eventloop.Loop
	testers int // ever made
}

// NewLab returns a lab that has no loop yet.
func NewLab(log *zap.Logger) *Lab {
	return &Lab{log: log, working: limit{divisor: 4}, broken: limit{divisor: 8}}
}

// Start starts the first loop, unless that runs already. It must succeed before NewTester.
func (l *Lab) Start() error {
	l.lock.Lock()
	defer l.lock.Unlock()
	if len(l.loops) > 0 {
		return nil
	}
	return l.addLoop()
}

func (l *Lab) addLoop() error {
	loop, err := sideloop.Start(l.log, "trouble on a loop that checks upstreams")
	if err == nil {
		l.loops = append(l.loops, loop)
	}
	return err
}

// NewTester returns a tester for one of the process's so many upstreams. It calls changed, from any goroutine, after each change.
func (l *Lab) NewTester(rules Rules, upstreams int, changed func(*Tester, Change)) *Tester {
	l.lock.Lock()
	defer l.lock.Unlock()
	if n := len(l.loops); n < runtime.GOMAXPROCS(0) && upstreams > n*upstreamsPerLoop {
		_ = l.addLoop() // those that there are will do
	}
	l.testers++
	t := &Tester{Rules: rules, changed: changed, lab: l, loop: l.loops[l.testers%len(l.loops)]}
	if rules.CheckKey == "" {
		t.verdict.Store(&Verdict{State: Up})
	} else {
		t.verdict.Store(&Verdict{State: Checking, Since: clock.Now()})
	}
	return t
}

func (l *Lab) limitFor(broken bool) *limit {
	if broken {
		return &l.broken
	}
	return &l.working
}
