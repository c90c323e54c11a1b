package state

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/internal/handover"
	"github.com/caddy-ioloop/ioloop/internal/handover/handovertest"
	"github.com/caddy-ioloop/ioloop/internal/root"
	"github.com/caddy-ioloop/ioloop/layer4/upstream"
)

func startWithFile(r *root.Root, path string) *State {
	s := Of(r)
	s.AskPools(func(Target) Usage { return Usage{Listed: true} })
	s.Use(&Config{File: path, Logger: zap.NewNop()})
	return s
}

func restart(path string) *State { return startWithFile(new(root.Root), path) }

func tempFile(t *testing.T) string { return filepath.Join(t.TempDir(), "ioloop", "saved.json") }

func exists(path string) bool {
	_, err := os.Stat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

func TestRestartKeepsWhatIsInForceWithItsAgeAndItsEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path, began := tempFile(t), time.Now()
		s := restart(path)
		if exists(filepath.Dir(path)) {
			t.Error("something was written with nothing set")
		}
		must(t, s.Drain(Target{db, "a"}, time.Hour))
		must(t, s.SetWeight(Target{db, ""}, 0, 0))
		ban(t, s, time.Minute, "192.0.2.0/24")
		ban(t, s, 0, "2001:db8::/32", "198.51.100.1/32")
		unban(t, s, "198.51.100.1/32")
		time.Sleep(2 * time.Minute)

		s = restart(path)
		expect(t, s, "drain "+db+"a weight "+db+" 0 2001:db8::/32")
		if set, _ := s.DrainOf(db, "a"); !set.Since.Equal(began) || !set.Until.Equal(began.Add(time.Hour)) {
			t.Errorf("the drain is now %+v", set)
		}
		must(t, errors.Join(s.Ready(Target{db, ""}), s.ResetWeight(Target{db, ""})))
		unban(t, s, "2001:db8::/32")
		if exists(path) {
			t.Error("the file stays with nothing set")
		}
	})
}

func TestGreatestWeightThatACommandTakesIsReadAgain(t *testing.T) {
	path := tempFile(t)
	must(t, restart(path).SetWeight(Target{db, ""}, upstream.MaxWeight, 0))
	expect(t, restart(path), fmt.Sprint("weight ", db, " ", upstream.MaxWeight))
}

func TestSampleOfFormat2LoadsWholeAndIsWhatIsWritten(t *testing.T) {
	const sample = "../../tests/testdata/saved/format2.json"
	encoded, err := os.ReadFile(sample)
	must(t, err)
	saved, err := decode(encoded)
	must(t, err)
	if again := saved.encode(); !bytes.Equal(again, encoded) {
		t.Errorf("written again, it is %s", again)
	}
	s, _ := newObserved()
	s.restore(saved)
	expect(t, s, "drain 10.0.0.1:5432 drain 10.0.0.2:5432db weight 10.0.0.1:5432db 0 weight db.internal:5432 5 "+
		"127.0.9.0/24 192.0.2.1 198.51.100.0/24 2001:db8::/32")
}

func TestUnreadableFileIsReportedAndLeftUntilItIsDeleted(t *testing.T) {
	const since = `"since":"2026-01-01T00:00:00Z"`
	for content, want := range map[string]string{
		``:                                   "damaged",
		`{"format":2,"bans":[{"sin`:          "damaged",
		`{"apps":{}}`:                        "names no format",
		`{"format":3,"bans":"another form"}`: "from a newer ioloop",
		`{"format":2,"bans":[{` + since + `,"ranges":["192.0.2.0/33"]}]}`:           "192.0.2.0/33",
		`{"format":2,"bans":[{` + since + `,"ranges":[null]}]}`:                     "null",
		`{"format":2,"drains":[{"address":"a:1"}]}`:                                 "a time is missing",
		`{"format":2,"weights":[{"address":"a:1","weight":-1,` + since + `}]}`:      "lacks its address or its value",
		`{"format":2,"weights":[{"address":"a:1","weight":10001,` + since + `}]}`:   "over 10000",
		`{"format":2,"drains":[{"address":"a:1",` + since + `}],"weights":"wrong"}`: "damaged",
	} {
		path := filepath.Join(t.TempDir(), "saved.json")
		must(t, os.WriteFile(path, []byte(content), 0o600))
		s := restart(path)
		reported := s.Report().FileProblem
		err := s.Drain(Target{db, ""}, 0)
		left, _ := os.ReadFile(path)
		if !strings.Contains(reported, want) || err == nil || !strings.Contains(err.Error(), "is in force, but") || string(left) != content {
			t.Errorf("%s: reported %q, the command said %v, and the file has %s", content, reported, err, left)
		}
		expect(t, s, "drain "+db)

		must(t, os.Remove(path))
		ban(t, s, 0, "192.0.2.0/24")
		expect(t, restart(path), "drain "+db+" 192.0.2.0/24")
		if problem := s.Report().FileProblem; problem != "" {
			t.Errorf("still reported: %s", problem)
		}
	}
}

func TestFailedSaveTakesEffectSaysSoAndIsTriedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := tempFile(t)
		s := restart(path)
		must(t, os.WriteFile(filepath.Dir(path), nil, 0o600)) // a file where its folder should be
		if err := s.Drain(Target{db, ""}, 0); err == nil || !strings.Contains(err.Error(), path) {
			t.Errorf("got %v", err)
		}
		expect(t, s, "drain "+db)
		must(t, os.Remove(filepath.Dir(path)))
		time.Sleep(saveRetry)
		synctest.Wait()
		expect(t, restart(path), "drain "+db)
	})
}

func TestReloadMovesTheFileWithItsNameOrRemovesIt(t *testing.T) {
	first, second, r := tempFile(t), tempFile(t), new(root.Root)
	ban(t, startWithFile(r, first), 0, "192.0.2.0/24")
	startWithFile(r, second)
	expect(t, restart(first), "")
	expect(t, restart(second), "192.0.2.0/24")
	ban(t, startWithFile(r, ""), 0, "198.51.100.0/24")
	expect(t, restart(second), "")
}

func TestFileStaysUntilOneWithTheNewNameHasBeenWritten(t *testing.T) {
	first, second, r := tempFile(t), tempFile(t), new(root.Root)
	ban(t, startWithFile(r, first), 0, "192.0.2.0/24")
	must(t, os.WriteFile(filepath.Dir(second), nil, 0o600)) // a file where its folder should be
	s := startWithFile(r, second)
	expect(t, restart(first), "192.0.2.0/24")

	must(t, os.Remove(filepath.Dir(second)))
	must(t, s.save())
	expect(t, restart(first), "")
	expect(t, restart(second), "192.0.2.0/24")
}

func TestUpgradeMovesTheSettingsAndOnlyTheNewProcessWrites(t *testing.T) {
	path, first := tempFile(t), new(root.Root)
	old := startWithFile(first, path)
	old.OnBan(func() int { return 2 })
	must(t, errors.Join(old.Drain(Target{db, ""}, 0), old.SetWeight(Target{db, ""}, 3, 0)))
	ban(t, old, 0, "192.0.2.0/24")
	must(t, os.Remove(path)) // so that the settings cannot come from it

	var s *State
	handovertest.Upgrade(t, first, func(next *root.Root) {
		s = startWithFile(next, path)
		expect(t, s, "drain "+db+" weight "+db+" 3 192.0.2.0/24")
		if err := old.Ready(Target{db, ""}); !errors.Is(err, errReplaced) {
			t.Errorf("a command that the new process would miss: %v", err)
		}
		if exists(path) || handover.Of(next).Phase() != handover.TakingOver {
			t.Error("the file was written before the new process was in charge")
		}
	})
	s.OnBan(func() int { return 1 })
	must(t, s.Ready(Target{db, ""}))
	if _, closed, err := s.Ban(ranges("::/0"), 0); closed != 3 || err != nil {
		t.Errorf("closed %d in both processes: %v", closed, err)
	}
	const want = "weight " + db + " 3 192.0.2.0/24 ::/0"
	expect(t, old, want)
	expect(t, restart(path), want)

	must(t, os.Remove(path))
	old.Release(old.config.Load())
	if exists(path) {
		t.Error("the old process has written the file")
	}
	expect(t, old, "weight "+db+" 3") // and holds no bans any more
}

func TestEveryMixOfSettingsIsReadAsItWasWritten(t *testing.T) {
	some := sortBans(ranges("192.0.2.0/24", "ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff/128", "0.0.0.0/0"))
	for i, until := range []int64{forever, undone, time.Date(2126, 1, 1, 0, 0, 0, 5e6, time.UTC).UnixNano()} {
		some[i].setTerm(term{1, until})
	}
	settings := settingTable{{weight, Target{`unix//run/"a"`, "b"}}: {term{1, 2}, 3}}
	mixes := []changes{{settingTable{}, []banRecord{}}, {settingTable{}, some}, {settings, []banRecord{}}, {settings, some}}
	for _, all := range mixes {
		for _, unshared := range mixes {
			written := contents{all, "edge", unshared}
			if read, err := decode(written.encode()); err != nil || !reflect.DeepEqual(read, written) {
				t.Errorf("%s is read as %+v: %v", written.encode(), read, err)
			}
		}
	}
}

func TestUnreadableFileThatIsMendedIsReadWithNoCommand(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "saved.json")
		const whole = `{"format":2,"bans":[{"since":"1999-01-01T00:00:00Z","ranges":["192.0.2.0/24"]}]}`
		must(t, os.WriteFile(path, []byte(whole[1:]), 0o600))
		s := restart(path)
		must(t, os.WriteFile(path, []byte(whole), 0o600))
		time.Sleep(saveRetry)
		synctest.Wait()
		expect(t, s, "192.0.2.0/24")
		if problem := s.Report().FileProblem; problem != "" {
			t.Errorf("still reported: %s", problem)
		}
	})
}

func TestCommandThatAnUpgradeOvertakesIsSavedWhenItReturns(t *testing.T) {
	path, r := tempFile(t), new(root.Root)
	s := startWithFile(r, path)
	s.OnBan(func() int {
		handover.Of(r).Begin()
		return 0
	})
	ban(t, s, 0, "192.0.2.0/24")
	expect(t, restart(path), "192.0.2.0/24")
}

func TestNewProcessTakesChargeOnlyAfterTheOldOnesLastWrite(t *testing.T) {
	path, first := tempFile(t), new(root.Root)
	old := startWithFile(first, path)
	var written atomic.Bool
	handovertest.Upgrade(t, first, func(next *root.Root) {
		startWithFile(next, path)
		old.file.mu.Lock() // as for a write to a slow disk
		time.AfterFunc(100*time.Millisecond, func() {
			written.Store(true)
			old.file.mu.Unlock()
		})
	})
	if !written.Load() {
		t.Error("the old process could still replace what the new one saves")
	}
}
