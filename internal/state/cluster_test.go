package state

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/caddyserver/certmagic"
	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/internal/root"
)

// A faultyStorage is one instance's way to the file storage.
type faultyStorage struct {
	certmagic.Storage
	delay      atomic.Int64 // of each call, whatever its context says
	writeDelay atomic.Int64 // of each write, on top of that
	failing    atomic.Bool
	calls      atomic.Int64
}

func (f *faultyStorage) call() error {
	f.calls.Add(1)
	time.Sleep(time.Duration(f.delay.Load()))
	if f.failing.Load() {
		return errors.New("connection refused")
	}
	return nil
}

func (f *faultyStorage) Store(ctx context.Context, key string, value []byte) error {
	time.Sleep(time.Duration(f.writeDelay.Load()))
	if err := f.call(); err != nil {
		return err
	}
	return f.Storage.Store(ctx, key, value)
}

func (f *faultyStorage) Delete(ctx context.Context, key string) error {
	if err := f.call(); err != nil {
		return err
	}
	return f.Storage.Delete(ctx, key)
}

func (f *faultyStorage) Load(ctx context.Context, key string) ([]byte, error) {
	if err := f.call(); err != nil {
		return nil, err
	}
	return f.Storage.Load(ctx, key)
}

func (f *faultyStorage) List(ctx context.Context, prefix string, recursive bool) ([]string, error) {
	if err := f.call(); err != nil {
		return nil, err
	}
	return f.Storage.List(ctx, prefix, recursive)
}

type instance struct {
	*State
	config   Config
	storage  faultyStorage
	open     atomic.Int64 // connections to any upstream
	unlisted atomic.Bool
}

func (in *instance) start() {
	in.State = Of(new(root.Root))
	in.AskPools(func(Target) Usage { return Usage{!in.unlisted.Load(), int(in.open.Load())} })
	in.Use(&in.config)
}

func (in *instance) stop() { in.Release(&in.config) }

// kill leaves the record behind, and loses the file.
func (in *instance) kill() {
	synctest.Wait()
	in.cluster.Swap(nil).stop()
	in.useFile("")
}

// withCluster runs a test on a fake clock, with instances a, b and c. Folder is that of their keys.
func withCluster(t *testing.T, test func(t *testing.T, a, b, c *instance, folder string)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		shared, all := t.TempDir(), make([]*instance, 3)
		for i := range all {
			in := &instance{storage: faultyStorage{Storage: &certmagic.FileStorage{Path: shared}}}
			in.config = Config{string(rune('a' + i)), tempFile(t), "edge", &in.storage, zap.NewNop()}
			in.start()
			all[i] = in
		}
		defer func() {
			for _, in := range all {
				in.storage.delay.Store(0)
				in.stop()
			}
			time.Sleep(time.Hour) // for the calls that are under way
		}()
		test(t, all[0], all[1], all[2], filepath.Join(shared, "ioloop/clusters/edge"))
	})
}

func expectSoon(t *testing.T, want string, all ...*instance) {
	t.Helper()
	time.Sleep(5 * time.Second)
	for _, in := range all {
		expect(t, in.State, want)
	}
}

func TestCommandsGivenAtOnceReachAllInFiveSecondsThroughASlowStorage(t *testing.T) {
	withCluster(t, func(t *testing.T, a, b, c *instance, _ string) {
		for _, in := range []*instance{a, b, c} {
			in.storage.delay.Store(int64(400 * time.Millisecond))
		}
		var commands sync.WaitGroup
		commands.Go(func() { _ = a.Drain(Target{db, ""}, 0) })
		commands.Go(func() { _ = b.SetWeight(Target{db, ""}, 2, 0) })
		commands.Go(func() { _, _, _ = b.Ban(ranges("192.0.2.0/24"), 0) })
		commands.Go(func() { _, _, _ = c.Ban(ranges("198.51.100.0/24"), 0) })
		expectSoon(t, "drain "+db+" weight "+db+" 2 192.0.2.0/24 198.51.100.0/24", a, b, c)
		commands.Wait()
	})
}

func TestCommandUndoesOneGivenAMomentAgoElsewhereByAClockThatIsAhead(t *testing.T) {
	withCluster(t, func(t *testing.T, a, b, c *instance, _ string) {
		must(t, a.set(func(now time.Time) (settingTable, error) {
			return settingTable{{drain, Target{db, ""}}: {term: term{}.next(now.Add(time.Hour), 0)}}, nil
		}))
		must(t, b.Ready(Target{db, ""}))
		ban(t, a.State, 0, "192.0.2.0/24")
		unban(t, c.State, "192.0.2.0/24")
		expectSoon(t, "", a, b, c)
	})
}

func TestNewInstanceHasTheSettingsBeforeItsFirstClientAndBringsItsOwn(t *testing.T) {
	withCluster(t, func(t *testing.T, a, b, _ *instance, _ string) {
		b.stop()
		must(t, a.Drain(Target{db, ""}, 0))
		b.config.File = tempFile(t)
		ban(t, restart(b.config.File), 0, "192.0.2.0/24")
		b.start()
		expect(t, b.State, "drain "+db+" 192.0.2.0/24")
		expectSoon(t, "drain "+db+" 192.0.2.0/24", a)
	})
}

func TestFailingStorageIsReportedAndCommandsAreSharedLaterEvenAfterARestart(t *testing.T) {
	withCluster(t, func(t *testing.T, a, b, _ *instance, _ string) {
		ban(t, b.State, 0, "192.0.2.0/24", "198.51.100.0/24")
		time.Sleep(5 * time.Second)
		a.storage.failing.Store(true)
		must(t, a.Drain(Target{db, ""}, 0))
		unban(t, a.State, "192.0.2.0/24")
		must(t, b.SetWeight(Target{db, ""}, 2, 0))
		a.stop()
		a.start()
		expectSoon(t, "drain "+db+" 198.51.100.0/24", a)
		if problem := a.Report().Problem; !strings.Contains(problem, "connection refused") {
			t.Errorf("reported %q", problem)
		}

		a.storage.failing.Store(false)
		expectSoon(t, "drain "+db+" weight "+db+" 2 198.51.100.0/24", a, b)
		if problem := a.Report().Problem; problem != "" {
			t.Errorf("still reported: %s", problem)
		}
	})
}

func TestStorageThatHangsHoldsUpNoStartCommandOrStopForLong(t *testing.T) {
	withCluster(t, func(t *testing.T, a, _, _ *instance, _ string) {
		a.storage.delay.Store(int64(10 * time.Minute))
		for i, step := range []func(){a.stop, a.start, func() { must(t, a.Drain(Target{db, ""}, 0)) }} {
			began := time.Now()
			step()
			if took := time.Since(began); took > 3*time.Second {
				t.Errorf("step %d took %v", i, took)
			}
		}
		expect(t, a.State, "drain "+db)
		if problem := a.Report().Problem; !strings.Contains(problem, "does not answer") {
			t.Errorf("reported %q", problem)
		}
	})
}

func TestInstanceThatWasLongOffBringsBackNothingThatWasUndone(t *testing.T) {
	withCluster(t, func(t *testing.T, a, b, c *instance, folder string) {
		must(t, b.Drain(Target{db, ""}, 0))
		ban(t, b.State, 0, "192.0.2.0/24")
		b.stop()
		c.stop()
		must(t, a.Ready(Target{db, ""}))
		unban(t, a.State, "192.0.2.0/24")
		a.stop()
		time.Sleep(2 * endedKept)
		a.start()
		for range maxChanges {
			ban(t, a.State, 0, "::/0")
		}
		files, _ := filepath.Glob(folder + "/changes/*")
		for _, file := range files {
			if content, _ := os.ReadFile(file); strings.Contains(string(content), "undone") {
				t.Fatalf("the storage still has %s", content)
			}
		}
		b.start()
		expectSoon(t, "::/0", a, b)
	})
}

func TestStorageThatLosesItsDataIsFilledAgain(t *testing.T) {
	withCluster(t, func(t *testing.T, a, b, _ *instance, folder string) {
		b.stop()
		must(t, a.Drain(Target{db, ""}, 0))
		time.Sleep(5 * time.Second)
		synctest.Wait()
		must(t, os.RemoveAll(folder))
		time.Sleep(5 * time.Second)
		b.start()
		expect(t, b.State, "drain "+db)
	})
}

func TestInstanceBringsItsSettingsToAnotherStorageThatHasTheCluster(t *testing.T) {
	withCluster(t, func(t *testing.T, a, b, _ *instance, _ string) {
		alone := b.config
		alone.Storage = &certmagic.FileStorage{Path: t.TempDir()}
		b.Use(&alone)
		must(t, a.Drain(Target{db, ""}, 0))
		ban(t, b.State, 0, "192.0.2.0/24")
		time.Sleep(5 * time.Second)
		b.Use(&b.config)
		expectSoon(t, "drain "+db+" 192.0.2.0/24", a, b)
	})
}

func TestStorageForgetsEndedBansThoughLongListsKeepComing(t *testing.T) {
	withCluster(t, func(t *testing.T, a, b, c *instance, folder string) {
		b.stop()
		c.stop()
		ban(t, a.State, time.Minute, "192.0.2.0/24")
		a.stop()
		time.Sleep(2 * endedKept)
		a.start()
		var long []string
		for i := range longChange + 1 {
			long = append(long, fmt.Sprint(nthAddress(i), "/32"))
		}
		ban(t, a.State, 0, long...)
		for range maxChanges {
			ban(t, a.State, 0, "::/0")
		}
		files, _ := filepath.Glob(folder + "/changes/*")
		for _, file := range files {
			if content, _ := os.ReadFile(file); strings.Contains(string(content), "192.0.2.0/24") {
				t.Fatalf("the storage still has %s", content)
			}
		}
	})
}

func TestSampleOfAClustersKeysInFormat2IsRead(t *testing.T) {
	withCluster(t, func(t *testing.T, a, b, c *instance, folder string) {
		b.stop()
		c.stop()
		must(t, os.CopyFS(folder, os.DirFS("../../tests/testdata/saved/cluster2")))
		time.Sleep(beatInterval + pollInterval)
		expect(t, a.State, "drain 10.0.0.1:5432db 192.0.2.0/24")
		got := a.Elsewhere(Target{"10.0.0.1:5432", "db"})
		if fmt.Sprint(got.Awaited, got.Connections) != "[web1 localhost:2019] 3" {
			t.Errorf("the drain's progress is %+v, want only web1 to be awaited", got)
		}
	})
}

func TestNewerChangeInTheStorageIsReportedAndLeftAndOthersAreStillShared(t *testing.T) {
	withCluster(t, func(t *testing.T, a, b, _ *instance, folder string) {
		newer := folder + "/changes/1-1-X.json"
		must(t, errors.Join(os.MkdirAll(filepath.Dir(newer), 0o700), os.WriteFile(newer, []byte(`{"format":3}`), 0o600)))
		for range 2 * maxChanges {
			ban(t, a.State, 0, "::/0")
			time.Sleep(time.Second)
		}
		expectSoon(t, "::/0", b)
		if problem := b.Report().Problem; !strings.Contains(problem, "newer ioloop") || !exists(newer) {
			t.Errorf("reported %q; it is still there: %v", problem, exists(newer))
		}
	})
}

func TestInstancesAgreeOnTheLastCommandsThroughOutagesAndRestartsInFewKeys(t *testing.T) {
	withCluster(t, func(t *testing.T, a, b, c *instance, folder string) {
		random, all := rand.New(rand.NewPCG(3, 4)), []*instance{a, b, c}
		model, _ := newObserved()
		model.AskPools(func(Target) Usage { return Usage{Listed: true} })
		for range 150 {
			in, n := all[random.IntN(3)], random.IntN(5)
			target := Target{fmt.Sprint("db:", n), ""}
			switch choice := random.IntN(10); {
			case choice == 0:
				in.storage.failing.Store(!in.storage.failing.Load())
			case choice == 1:
				in.stop()
				in.start()
			case choice < 5:
				must(t, errors.Join(in.Drain(target, 0), model.Drain(target, 0)))
			case choice < 8:
				must(t, errors.Join(in.Ready(target), model.Ready(target)))
			default:
				text := fmt.Sprint(nthAddress(random.IntN(1000)), "/32")
				ban(t, in.State, 0, text)
				ban(t, model, 0, text)
			}
			time.Sleep(time.Duration(1+random.IntN(700)) * time.Millisecond)
		}
		for _, in := range all {
			in.storage.failing.Store(false)
		}
		expectSoon(t, strings.Trim(summary(model), "[]"), all...)
		if files, _ := filepath.Glob(folder + "/changes/*"); len(files) > maxChanges+len(all) {
			t.Errorf("%d changes are stored", len(files))
		}
	})
}

func TestIdleInstanceMakesFewerThanTwoCallsASecond(t *testing.T) {
	withCluster(t, func(t *testing.T, a, _, _ *instance, _ string) {
		must(t, a.Drain(Target{db, ""}, 0))
		time.Sleep(5 * time.Second)
		a.storage.calls.Store(0)
		time.Sleep(time.Minute)
		if calls := a.storage.calls.Load(); calls > 90 {
			t.Errorf("%d calls in a minute", calls)
		}
	})
}

// await asks as drain --wait does, and returns the last answer.
func await(in *instance, limit time.Duration) (p Progress) {
	for end := time.Now().Add(limit); time.Now().Before(end); time.Sleep(100 * time.Millisecond) {
		p = in.Elsewhere(Target{db, ""})
		if p.Done || p.Failure != "" {
			break
		}
	}
	return p
}

func instanceNames(in *instance) (names []string) {
	for _, other := range in.Report().Instances {
		names = append(names, other.Name)
	}
	return names
}

func TestDrainIsDoneWhenEveryInstanceHasItAndNoConnection(t *testing.T) {
	withCluster(t, func(t *testing.T, a, b, c *instance, _ string) {
		b.open.Store(2)
		c.storage.failing.Store(true)
		must(t, a.Drain(Target{db, ""}, 0))
		if p := await(a, 10*time.Second); p.Done || p.Connections != 2 || !slices.Equal(p.Awaited, []string{"b", "c"}) {
			t.Fatalf("got %+v", p)
		}
		c.storage.failing.Store(false)
		b.kill()
		b.open.Store(0)
		if p := await(a, 10*time.Second); p.Done || !slices.Equal(p.Awaited, []string{"b"}) {
			t.Fatalf("while b is down: %+v", p)
		}
		b.start()
		if p := await(a, 5*time.Second); !p.Done || !slices.Equal(instanceNames(a), []string{"a", "b", "c"}) {
			t.Errorf("got %+v, among %v", p, instanceNames(a))
		}
	})
}

func TestInstanceIsAwaitedFromItsFirstClientOn(t *testing.T) {
	withCluster(t, func(t *testing.T, a, b, _ *instance, _ string) {
		b.stop()
		b.storage.writeDelay.Store(int64(time.Second))
		b.start()
		b.storage.failing.Store(true)
		must(t, a.Drain(Target{db, ""}, 0))
		if p := await(a, 10*time.Second); p.Done || !slices.Equal(p.Awaited, []string{"b"}) {
			t.Errorf("got %+v", p)
		}
	})
}

func TestInstanceThatRestartsWhileTheRecordsAreReadStaysKnown(t *testing.T) {
	withCluster(t, func(t *testing.T, a, b, _ *instance, _ string) {
		must(t, a.Drain(Target{db, ""}, 0))
		await(a, 10*time.Second)
		a.storage.delay.Store(int64(500 * time.Millisecond))
		for range 100 {
			b.kill()
			b.start()
			a.Elsewhere(Target{db, ""}) // so that it keeps reading
			time.Sleep(130 * time.Millisecond)
			if names := instanceNames(a); !slices.Contains(names, "b") {
				t.Fatalf("got %v", names)
			}
		}
	})
}

func TestQuietInstanceFailsADrainAndIsForgottenLaterThanOneThatStops(t *testing.T) {
	withCluster(t, func(t *testing.T, a, b, c *instance, _ string) {
		time.Sleep(time.Second)
		b.kill()
		c.stop()
		must(t, a.Drain(Target{db, ""}, 0))
		if p := await(a, time.Minute); !strings.Contains(p.Failure, "instance b has gone quiet") {
			t.Errorf("got %+v", p)
		}
		time.Sleep(9 * time.Minute)
		if names := instanceNames(a); !slices.Equal(names, []string{"a", "b"}) {
			t.Errorf("got %v", names)
		}
		time.Sleep(time.Minute)
		if p := await(a, 5*time.Second); !p.Done {
			t.Errorf("after ten minutes: %+v", p)
		}
	})
}

func TestSettingStaysWhileAnyInstanceHasItsAddress(t *testing.T) {
	withCluster(t, func(t *testing.T, a, b, c *instance, _ string) {
		c.stop()
		a.unlisted.Store(true)
		must(t, a.Drain(Target{db, ""}, 0))
		time.Sleep(11 * time.Minute)
		expect(t, a.State, "drain "+db)
		b.unlisted.Store(true)
		time.Sleep(11 * time.Minute)
		expectSoon(t, "", a, b)
	})
}

func TestInstanceThatIsAwayFromItsClusterEndsNobodysSettings(t *testing.T) {
	withCluster(t, func(t *testing.T, a, b, _ *instance, _ string) {
		must(t, b.Drain(Target{db, ""}, 0))
		expectSoon(t, "drain "+db, a, b)
		a.stop()
		a.unlisted.Store(true)
		time.Sleep(11 * time.Minute)
		a.unlisted.Store(false)
		a.Use(&a.config)
		expectSoon(t, "drain "+db, a, b)
	})
}
