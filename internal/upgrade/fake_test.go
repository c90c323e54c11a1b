//go:build linux

package upgrade

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/internal/handover"
	"github.com/caddy-ioloop/ioloop/internal/root"
)

// A world runs processes as goroutines, each with a root of its own. Only their links are real.
type world struct {
	t       *testing.T
	systemd bool
	prepare func(*fake) // for each process that is started

	mu        sync.Mutex
	processes []*fake
}

// A fake is one process's system and service.
type fake struct {
	*Upgrader
	world   *world
	id      int
	parent  int // 0 for the supervisor
	signals chan os.Signal

	connections atomic.Int64
	onLoad      func() error

	mu     sync.Mutex
	calls  []string
	status int
	exited chan struct{}
	conns  []*net.UnixConn
}

func (w *world) spawn(parent int) *fake {
	w.mu.Lock()
	defer w.mu.Unlock()
	f := &fake{world: w, id: len(w.processes) + 1, parent: parent, signals: make(chan os.Signal, 8), exited: make(chan struct{})}
	f.Upgrader = newUpgrader(new(root.Root), "caddy", f, f)
	f.log = zap.NewNop()
	f.onLoad = func() error { return nil }
	w.processes = append(w.processes, f)
	w.t.Cleanup(func() { f.exit(0) })
	return f
}

func (w *world) process(pid int) *fake {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.processes[pid-1]
}

func (f *fake) note(format string, args ...any) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.calls = append(f.calls, fmt.Sprintf(format, args...))
}

func (f *fake) did(call string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Contains(f.calls, call)
}

func (f *fake) running() bool {
	select {
	case <-f.exited:
		return false
	default:
		return true
	}
}

func (f *fake) pid() int                                       { return f.id }
func (f *fake) canFollow() bool                                { return f.world.systemd }
func (f *fake) validate(context.Context, string, []byte) error { return nil }
func (f *fake) watchChildren() <-chan os.Signal                { return nil }
func (f *fake) reap()                                          {}
func (f *fake) takeSignals() <-chan os.Signal                  { return f.signals }

func (f *fake) follow(pid int) error {
	f.note("main is %d", pid)
	return nil
}

func (f *fake) start(_ string, asChild bool) (int, *net.UnixConn, error) {
	parent := f.parent
	if asChild {
		parent = f.id
	}
	next := f.world.spawn(parent)
	if f.world.prepare != nil {
		f.world.prepare(next)
	}
	pair, err := handover.Pair()
	if err != nil {
		return 0, nil, err
	}
	ours, theirs := f.own(pair[0]), next.own(pair[1])
	go func() {
		if next.TakeOver(theirs, "next") != nil {
			next.exit(1)
		}
	}()
	return next.id, ours, nil
}

func (f *fake) own(fd int) *net.UnixConn {
	conn, _ := handover.Conn(fd)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.conns = append(f.conns, conn)
	return conn
}

func (f *fake) await(pid int) int {
	child := f.world.process(pid)
	if child.parent != f.id {
		f.world.t.Errorf("process %d waits for %d, which is not its child", f.id, pid)
	}
	<-child.exited
	return child.status
}

func (f *fake) signal(pid int, signal syscall.Signal) {
	f.world.process(pid).note("got %v", signal)
	if signal == syscall.SIGKILL {
		f.world.process(pid).exit(128 + int(signal))
	}
}

func (f *fake) exit(status int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.running() {
		return
	}
	f.status = status
	close(f.exited)
	for _, conn := range f.conns {
		conn.Close()
	}
	for _, link := range f.exchange.Old() {
		link.Close()
	}
}

func (f *fake) check([]byte) error                        { return nil }
func (f *fake) handOut([]byte) (belongings, []int, error) { return belongings{}, nil, nil }
func (f *fake) retire(*http.Server)                       { f.note("retire") }
func (f *fake) unload()                                   {}
func (f *fake) stop()                                     { f.note("stop") }
func (f *fake) load(belongings, []int) error              { return f.onLoad() }
func (f *fake) takeCharge(func())                         {}
func (f *fake) writePID(string)                           {}
func (f *fake) noteTotals()                               {}

func (f *fake) open() (int, bool) {
	n := f.connections.Load()
	return int(n), n > 0
}

func (f *fake) drain(grace bool) {
	f.note("drain, with grace: %v", grace)
	f.connections.Store(0)
}
