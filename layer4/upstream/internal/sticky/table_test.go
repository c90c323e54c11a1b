package sticky

import (
	"encoding/binary"
	"testing"
	"testing/synctest"
	"time"
)

func key(n int) Key { return KeyOf(binary.BigEndian.AppendUint64(make([]byte, 0, 8), uint64(n))) }

func open(t *Table, n int, address string) *Entry {
	k := key(n)
	e := t.Hold(k, t.Recall(k), address, nil)
	e.Opened()
	return e
}

func expect(t *testing.T, table *Table, n int, address string) {
	t.Helper()
	if got := table.Recall(key(n)).Address; got != address {
		t.Fatalf("key %d has %q, want %q", n, got, address)
	}
}

func TestAKeyIsKeptWhileItHasAConnectionAndForItsTTLAfter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		table := New()
		table.SetLimits(time.Minute, 10)
		session := open(table, 1, "a")
		time.Sleep(time.Hour)
		expect(t, table, 1, "a")
		session.Release(true)
		time.Sleep(59 * time.Second)
		expect(t, table, 1, "a")
		time.Sleep(time.Second)
		expect(t, table, 1, "")
	})
}

func TestPastMaxTheLongestUnusedKeyGoesAndNoneThatIsInUse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		table := New()
		table.SetLimits(time.Hour, 100)
		open(table, 0, "in use")
		for n := 1; n < 300; n++ {
			for _, visitor := range []int{1, n} {
				open(table, visitor, "a").Release(true)
				time.Sleep(time.Millisecond)
			}
		}
		expect(t, table, 0, "in use")
		expect(t, table, 1, "a")
		expect(t, table, 201, "")
		expect(t, table, 202, "a")
		if table.Len() != 100 {
			t.Errorf("there are %d keys", table.Len())
		}
	})
}

func TestOfTwoFirstConnectionsTheSecondMustChooseAgain(t *testing.T) {
	table := New()
	first, second := table.Recall(key(1)), table.Recall(key(1))
	if table.Hold(key(1), first, "a", nil) == nil || table.Hold(key(1), second, "b", nil) != nil {
		t.Error("the key does not belong to the first alone")
	}
}

func TestAMoveThatFindsNoUpstreamIsUndone(t *testing.T) {
	table := New()
	open(table, 1, "a").Release(true)
	for n := 1; n <= 2; n++ {
		table.Hold(key(n), table.Recall(key(n)), "b", nil).Release(false)
	}
	expect(t, table, 1, "a")
	expect(t, table, 2, "")
}

func TestKeysKeepTheirAgeInAnotherProcess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		old, next := New(), New()
		open(old, 1, "a").Release(true)
		open(old, 2, "b")
		time.Sleep(50 * time.Second)
		next.Import(old.Export())
		next.SetLimits(time.Minute, 10)
		old.EachOpen(func(k Key, address string) { next.AddForeign(k, address, 1) })
		expect(t, next, 1, "a")
		time.Sleep(10 * time.Second)
		expect(t, next, 1, "")

		time.Sleep(time.Hour)
		if !next.Recall(key(2)).Open {
			t.Error("the old process's connection does not hold its key")
		}
		next.AddForeign(key(2), "b", -1)
		time.Sleep(time.Minute)
		expect(t, next, 2, "")
	})
}

// BenchmarkConnection is all that sticky adds to a connection, in a full table.
func BenchmarkConnection(b *testing.B) {
	const keys = 100_000
	for name, clients := range map[string]int{"known": keys, "new": 10 * keys} {
		b.Run(name, func(b *testing.B) {
			table := New()
			table.SetLimits(time.Hour, keys)
			for n := range keys {
				open(table, n, "a").Release(true)
			}
			b.ReportAllocs()
			for n := keys; b.Loop(); n++ {
				open(table, n%clients, "a").Release(true)
			}
		})
	}
}
