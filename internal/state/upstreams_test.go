package state

import (
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/caddy-ioloop/ioloop/internal/root"
)

const db = "10.0.0.1:5432"

func newObserved() (*State, *observer.ObservedLogs) {
	core, logs := observer.New(zap.InfoLevel)
	s := Of(new(root.Root))
	s.Use(&Config{Logger: zap.New(core)})
	return s, logs
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func expectDrained(t *testing.T, s *State, pool string, want bool) {
	t.Helper()
	if _, got := s.DrainOf(db, pool); got != want {
		t.Fatalf("drained in pool %q: got %v, want %v", pool, got, want)
	}
}

func TestCommandsApplyToOnePoolOrToAll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, _ := newObserved()
		must(t, s.Drain(Target{db, "a"}, 0))
		expectDrained(t, s, "a", true)
		expectDrained(t, s, "b", false)
		expectDrained(t, s, "", false)
		must(t, s.Drain(Target{db, ""}, 0))
		expectDrained(t, s, "b", true)
		if err := s.Ready(Target{db, "a"}); !errors.Is(err, ErrEveryPool) {
			t.Errorf("ready in one pool: %v", err)
		}
		must(t, s.Ready(Target{db, ""}))
		expectDrained(t, s, "a", false)

		weights := func() [2]int {
			a, _ := s.WeightOf(db, "a")
			b, _ := s.WeightOf(db, "b")
			return [2]int{a.Weight, b.Weight}
		}
		for i, step := range []struct {
			do   func() error
			want [2]int
		}{
			{func() error { return s.SetWeight(Target{db, "a"}, 2, 0) }, [2]int{2, 0}},
			{func() error { return s.SetWeight(Target{db, ""}, 3, 0) }, [2]int{3, 3}},
			{func() error { return s.SetWeight(Target{db, "b"}, 4, 0) }, [2]int{3, 4}},
			{func() error { return s.ResetWeight(Target{db, "b"}) }, [2]int{3, 3}},
			{func() error { return s.ResetWeight(Target{db, ""}) }, [2]int{}},
		} {
			must(t, step.do())
			if got := weights(); got != step.want {
				t.Errorf("step %d: got %v, want %v", i, got, step.want)
			}
		}
	})
}

func TestTimedDrainEndsOnTimeAndTellsWatchers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, logs := newObserved()
		var told []bool
		s.Watch(func(address string) {
			_, drained := s.DrainOf(address, "")
			told = append(told, drained)
		})
		must(t, s.Drain(Target{db, ""}, 7*time.Second))
		time.Sleep(7*time.Second - 1)
		expectDrained(t, s, "", true)
		time.Sleep(time.Nanosecond)
		synctest.Wait()
		if !slices.Equal(told, []bool{true, false}) || logs.FilterMessageSnippet("time is up").Len() != 1 {
			t.Errorf("told %v, and logged %v", told, logs.All())
		}
	})
}

func TestSettingEndsWhenItsAddressHasBeenInNoPoolForTenMinutes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, logs := newObserved()
		var listed atomic.Bool
		s.AskPools(func(Target) Usage { return Usage{Listed: listed.Load()} })
		must(t, s.Drain(Target{db, ""}, 0))
		time.Sleep(9 * time.Minute)
		listed.Store(true)
		time.Sleep(time.Hour)
		listed.Store(false)
		time.Sleep(9*time.Minute + 50*time.Second)
		expectDrained(t, s, "", true)
		time.Sleep(20 * time.Second)
		expectDrained(t, s, "", false)
		if logs.FilterMessageSnippet("in no pool").Len() != 1 {
			t.Errorf("logged %v", logs.All())
		}
	})
}
