//go:build linux

package upgrade

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/caddy-ioloop/ioloop/internal/handover"
)

const patience = 20 * time.Second

func eventually(t *testing.T, what string, condition func() bool) {
	t.Helper()
	for limit := time.Now().Add(patience); !condition(); time.Sleep(time.Millisecond) {
		if time.Now().After(limit) {
			t.Fatal("timed out waiting for " + what)
		}
	}
}

func (f *fake) tryUpgrade(timeout time.Duration) (Upgraded, error) {
	return f.Upgrade(Options{Config: func() (json.RawMessage, error) { return []byte("{}"), nil }, Timeout: timeout})
}

// upgrade leaves f with so many connections, and returns the new process.
func (f *fake) upgrade(connections int64) *fake {
	f.world.t.Helper()
	f.connections.Store(connections)
	upgraded, err := f.tryUpgrade(patience)
	if err != nil {
		f.world.t.Fatal(err)
	}
	return f.world.process(upgraded.PID)
}

func (f *fake) awaitOld(want string) {
	f.world.t.Helper()
	eventually(f.world.t, "the old processes to be "+want, func() bool {
		var got []string
		for _, old := range f.OldProcesses() {
			got = append(got, fmt.Sprint(old.PID, ":", old.Connections))
		}
		return strings.Join(got, " ") == want
	})
}

func (f *fake) awaitExit(status int) {
	f.world.t.Helper()
	eventually(f.world.t, fmt.Sprint("the exit of process ", f.id), func() bool { return !f.running() })
	if f.status != status {
		f.world.t.Errorf("process %d exited with %d, want %d", f.id, f.status, status)
	}
}

func TestUnderSystemdEachOldProcessReportsToTheNewestAndExitsWithItsLastConnection(t *testing.T) {
	t.Parallel()
	first := (&world{t: t, systemd: true}).spawn(0)
	second := first.upgrade(2)
	third := second.upgrade(5)
	if !first.did("main is 2") || !second.did("main is 3") || third.parent != 0 {
		t.Error("systemd is not the parent of the newest process, or was not told of it")
	}
	first.connections.Store(1)
	third.awaitOld("1:1 2:5")
	second.connections.Store(0)
	second.awaitExit(0)
	first.connections.Store(0)
	first.awaitExit(0)
	third.awaitOld("")
}

func TestFirstProcessStaysPassesSignalsOnAndExitsWithTheStatusOfTheOneInCharge(t *testing.T) {
	t.Parallel()
	first := (&world{t: t}).spawn(0)
	second := first.upgrade(0)
	second.awaitOld("")
	third := second.upgrade(0)
	second.awaitExit(0)

	first.signals <- syscall.SIGUSR1
	first.signals <- syscall.SIGINT
	eventually(t, "the signals", func() bool { return third.did("got user defined signal 1") && third.did("got terminated") })
	if !first.running() || !first.did("stop") {
		t.Error("the first process has exited, or still holds its config")
	}
	third.exit(7)
	first.awaitExit(7)
}

func TestCrashOfTheOneInChargeEndsTheFirstProcessAndNoOther(t *testing.T) {
	t.Parallel()
	first := (&world{t: t}).spawn(0)
	second := first.upgrade(1)
	second.upgrade(1).exit(2)
	first.awaitExit(2)
	if !first.did("drain, with grace: true") || !second.running() {
		t.Error("the first process gave no grace, or the second did not go on")
	}
}

func TestProcessInChargeStopsIfTheFirstIsKilled(t *testing.T) {
	t.Parallel()
	first := (&world{t: t}).spawn(0)
	second := first.upgrade(1)
	first.exit(137)
	eventually(t, "the signal", func() bool { return second.did("got terminated") })
}

func TestNewProcessThatFailsChangesNothing(t *testing.T) {
	t.Parallel()
	for want, fail := range map[string]func(next *fake) error{
		"no such port":    func(*fake) error { return errors.New("no such port") },
		"it ended before": func(next *fake) error { next.exit(2); return nil },
		"not serving":     func(next *fake) error { <-next.exited; return nil },
		"cannot read the old process's bans": func(next *fake) error {
			handover.Carry(next.exchange, "bans", nil, func(string) {})
			return nil
		},
	} {
		w := &world{t: t, prepare: func(next *fake) { next.onLoad = func() error { return fail(next) } }}
		first, timeout := w.spawn(0), patience
		handover.Carry(first.exchange, "bans", func() int { return 1 }, nil)
		if want == "not serving" {
			timeout = 50 * time.Millisecond
		}
		if _, err := first.tryUpgrade(timeout); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		if first.did("retire") || first.UnderWay() || w.process(2).running() {
			t.Errorf("after %q, the old process has done %q", want, first.calls)
		}
		w.prepare = nil
		first.upgrade(0)
	}
}

func TestNewProcessTakesChargeIfTheOldOneDiesAfterTheCommitment(t *testing.T) {
	t.Parallel()
	w := &world{t: t, systemd: true}
	first := w.spawn(0)
	first.exchange.OnRetire(func() { first.exit(2) })
	_, _ = first.tryUpgrade(patience)
	second := w.process(2)
	eventually(t, "the new process to be in charge", func() bool { return !second.UnderWay() })
	second.awaitOld("")
}

func TestNewProcessStopsIfTheOldOneDiesAfterTheCommitmentAndTheSupervisorSeesThat(t *testing.T) {
	t.Parallel()
	w := &world{t: t}
	first := w.spawn(0)
	second := first.upgrade(0)
	second.exchange.OnRetire(func() { second.exit(2) })
	_, _ = second.tryUpgrade(patience)
	first.awaitExit(2)
	eventually(t, "the signal", func() bool { return w.process(3).did("got terminated") })
}

func TestSignalThatComesWhileAProcessGivesWayReachesTheNewOne(t *testing.T) {
	t.Parallel()
	second := (&world{t: t}).spawn(0).upgrade(0)
	second.exchange.OnRetire(func() { second.signals <- syscall.SIGTERM }) // from the first, which still takes it for the one in charge
	third := second.upgrade(1)
	eventually(t, "the signal", func() bool { return third.did("got terminated") })
}

func TestUpgradeFailsIfTheNewProcessDiesAsItTakesCharge(t *testing.T) {
	t.Parallel()
	w := &world{t: t}
	first := w.spawn(0)
	first.exchange.OnRetire(func() { w.process(2).exit(2) })
	if _, err := first.tryUpgrade(patience); err == nil || strings.Contains(err.Error(), "nothing has changed") {
		t.Errorf("got %v", err)
	}
	first.awaitExit(2)
}

func TestNewProcessLoadsNoOtherConfigUntilItIsInCharge(t *testing.T) {
	t.Parallel()
	reload, cancel := context.WithCancel(t.Context())
	defer cancel()
	w := &world{t: t, prepare: func(next *fake) {
		next.onLoad = func() error {
			err := errors.Join(next.CheckReload(t.Context()), next.CheckReload(t.Context())) // for a remote admin endpoint too
			if next.CheckReload(reload) == nil {
				t.Error("it takes a reload, which is lost if the upgrade fails")
			}
			return err
		}
	}}
	if err := w.spawn(0).upgrade(0).CheckReload(reload); err != nil {
		t.Errorf("in charge: %v", err)
	}
}

func TestOtherFormatIsRefusedWithAdvice(t *testing.T) {
	t.Parallel()
	old, next := net.Pipe()
	go io.WriteString(old, "\x00{\"Format\":3}\n")
	go answerGreeting(next)
	var answer greeting
	if err := json.NewDecoder(old).Decode(&answer); err != nil || !strings.Contains(answer.Error, "restart Caddy") {
		t.Errorf("got %+v, with the error %v", answer, err)
	}
}
