// Package upgrade replaces the process with the binary that is now at its path, and loses no client.
//
// One process is in charge at a time. It hands over in hand_over.go, the new one takes over in take_over.go, and the
// old one then serves out its connections in old_process.go. Those three touch the world only through a
// [system] and a [service]. What each part of the process passes on is its own matter: see package handover.
package upgrade

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/internal/handover"
	"github.com/caddy-ioloop/ioloop/internal/observe"
	"github.com/caddy-ioloop/ioloop/internal/root"
)

// Options say how this process is to be replaced.
type Options struct {
	// Config returns the running config's JSON. It is called once reloads are refused.
	Config func() (json.RawMessage, error)
	// Admin is the server of the admin endpoint.
	Admin *http.Server
	// Drain is how long this process may go on serving its open connections. Nil is no limit.
	Drain *time.Duration
	// Timeout is how long the new one may take to serve.
	Timeout time.Duration
	// Version is this binary's.
	Version string
	// PIDFile is where the new process is to write its ID, if anywhere.
	PIDFile string
}

// Upgraded tells of an upgrade that has succeeded.
type Upgraded struct {
	Binary  string     `json:"binary"`
	PID     int        `json:"pid"`
	Version string     `json:"version"`
	Old     OldProcess `json:"old"`
}

// ErrUnderWay refuses a change that only one of the two processes would get.
var ErrUnderWay = errors.New("an upgrade is under way; try again in a moment")

// A system is the operating system, and whatever supervises the process.
type system interface {
	pid() int
	// canFollow reports whether the supervisor can be told of a new main process, which follow does.
	canFollow() bool
	follow(pid int) error

	// validate has a binary check a config.
	validate(ctx context.Context, binary string, config []byte) error
	// start runs a binary to take over, as this process's child or else as its sibling.
	start(binary string, asChild bool) (pid int, conn *net.UnixConn, err error)
	// await returns the exit status of a child.
	await(pid int) int
	// watchChildren tells when to call reap, which leaves no zombie of any child.
	watchChildren() <-chan os.Signal
	reap()
	signal(pid int, signal syscall.Signal)
	// takeSignals takes them away from Caddy.
	takeSignals() <-chan os.Signal
	exit(status int)
}

// A service is what the process serves: Caddy, with its config, sockets and logs.
type service interface {
	// check refuses a config that two processes cannot run side by side.
	check(config []byte) error
	// handOut prepares for a second process, and leaves nothing to undo if that one fails.
	handOut(config []byte) (belongings, []int, error)
	// retire leaves new clients, commands and the logs to the next process.
	retire(admin *http.Server)
	// unload waits for the last clients to be routed, and ends the config.
	unload()
	// open counts the connections, and reports whether anything at all is still being served.
	open() (connections int, busy bool)
	// drain ends the connections, at once or after the grace period. Stop follows it and unload.
	drain(grace bool)
	stop()

	// load returns once this process serves beside the old one.
	load(b belongings, descriptors []int) error
	// takeCharge has the process obey signals, and call stopOld when it exits.
	takeCharge(stopOld func())
	writePID(file string)
	// noteTotals reads the old processes' counters, as one is about to exit.
	noteTotals()
}

// An Upgrader is one process's part in upgrades.
type Upgrader struct {
	exchange *handover.Exchange
	system   system
	service  service
	log      *zap.Logger
	messages messages
	old      oldProcesses

	// These change only while the process takes over.
	binary      string
	replaced    bool         // some process came before this one
	givenConfig atomic.Value // the Done of that config's context

	// The handlers of messages pass them to the goroutine that owns the process's state.
	steps   chan step
	leaders chan leader
	stops   chan struct{}
	stopped chan struct{} // closed once an old process has nothing left
}

// messages are the requests that processes make of each other, in the order of an upgrade.
type messages struct {
	load       handover.Message[offer, outcome]
	commit     handover.Message[commitment, outcome]
	follow     handover.Message[int, struct{}]
	takeCharge handover.Message[[]report, outcome]
	report     handover.Message[report, struct{}]
	stop       handover.Message[struct{}, struct{}]
}

// Of returns a root's Upgrader.
func Of(r *root.Root) *Upgrader {
	return root.Get(r, func(r *root.Root) *Upgrader {
		return newUpgrader(r, ownPath(), newSystem(), newService(r))
	})
}

func newUpgrader(r *root.Root, binary string, system system, service service) *Upgrader {
	x := handover.Of(r)
	u := &Upgrader{
		exchange: x, system: system, service: service, log: observe.LogsOf(r).Logger(), binary: binary,
		steps: make(chan step), leaders: make(chan leader), stops: make(chan struct{}, 1), stopped: make(chan struct{}),
	}
	u.old.reports = map[int]report{}
	u.messages = messages{
		load:       handover.Handle(x, "load", stepHandler[offer](u)),
		commit:     handover.Handle(x, "commit", stepHandler[commitment](u)),
		follow:     handover.Handle(x, "follow", u.onFollow),
		takeCharge: handover.Handle(x, "take charge", stepHandler[[]report](u)),
		report:     handover.Handle(x, "report", u.onReport),
		stop:       handover.Handle(x, "stop", u.onStop),
	}
	return u
}

// UnderWay reports whether another process has, or is getting, this one's config and state.
func (u *Upgrader) UnderWay() bool { return u.exchange.Phase() != handover.InCharge }

// Retired reports whether another process is in charge, so that this one sees only a part of the service.
func (u *Upgrader) Retired() bool { return u.exchange.Phase() == handover.Retired }

// CheckReload lets a config load only in a process that is in charge, unless it is the one that a new process was given.
func (u *Upgrader) CheckReload(config context.Context) error {
	if u.exchange.Phase() == handover.TakingOver {
		u.givenConfig.CompareAndSwap(nil, config.Done())
	}
	if u.UnderWay() && u.givenConfig.Load() != config.Done() {
		return ErrUnderWay
	}
	return nil
}

// RunArgs returns the arguments with which Caddy was started, before any upgrade.
func RunArgs() []string {
	if len(os.Args) > 3 && os.Args[2] == "take-over" {
		return os.Args[4:]
	}
	return os.Args[1:]
}

// ownPath is where the binary is, with symbolic links as they were given: an upgrade may repoint one.
func ownPath() string {
	resolved, _ := os.Executable()
	if len(os.Args) == 0 {
		return resolved
	}
	given, _ := exec.LookPath(os.Args[0])
	given, _ = filepath.Abs(given)
	a, errA := os.Stat(given)
	b, errB := os.Stat(resolved)
	if errA != nil || errB != nil || !os.SameFile(a, b) {
		return resolved
	}
	return given
}
