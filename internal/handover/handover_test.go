//go:build linux

package handover_test

import (
	"errors"
	"maps"
	"os"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/caddy-ioloop/ioloop/internal/handover"
	"github.com/caddy-ioloop/ioloop/internal/handover/handovertest"
	"github.com/caddy-ioloop/ioloop/internal/root"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestStateReachesAReleaseThatHasAddedAField(t *testing.T) {
	type before struct{ Down []string }
	type after struct {
		Down  []string
		Since time.Time
	}
	old := new(root.Root)
	handover.Carry(handover.Of(old), "health", func() before { return before{[]string{"db"}} }, nil)
	var got after
	handovertest.Upgrade(t, old, func(next *root.Root) {
		handover.Carry(handover.Of(next), "health", nil, func(state after) { got = state })
	})
	if !slices.Equal(got.Down, []string{"db"}) {
		t.Errorf("restored %v", got)
	}
}

func TestStateOfAnotherShapeIsReported(t *testing.T) {
	var old, next handover.Exchange
	handover.Carry(&old, "bans", func() int { return 1 }, nil)
	parcel, err := old.Pack(1)
	must(t, err)
	next.Unpack(parcel)
	handover.Carry(&next, "bans", nil, func(string) { t.Error("restored a number as text") })
	if next.Unreadable() == nil {
		t.Error("the state was dropped in silence")
	}
}

func TestCountsFollowAnOldProcessAndEndWithIt(t *testing.T) {
	old, open := new(root.Root), map[string]int64{"a": 2, "b": 1}
	handover.Count(handover.Of(old), "open", func() map[string]int64 { return maps.Clone(open) }, nil)
	var next *handover.Exchange
	elsewhere := map[string]int64{}
	report := handovertest.Upgrade(t, old, func(r *root.Root) {
		next = handover.Of(r)
		handover.Count(next, "open", nil, func(key string, delta int64) { elsewhere[key] += delta })
	})
	expect := func(a, b int64) {
		t.Helper()
		if elsewhere["a"] != a || elsewhere["b"] != b {
			t.Errorf("counted %v, want %d and %d", elsewhere, a, b)
		}
	}
	expect(2, 1)
	open = map[string]int64{"a": 1}
	report()
	expect(1, 0)
	next.RemoveOld(handovertest.OldPID)
	expect(0, 0)
}

func TestRequestCarriesMoreDescriptorsThanOneMessageTakes(t *testing.T) {
	reader, writer, err := os.Pipe()
	must(t, err)
	defer reader.Close()
	defer writer.Close()
	const many = 600
	answer := func(text string, descriptors []int) int {
		defer handover.CloseAll(descriptors)
		syscall.Write(descriptors[many-1], []byte(text))
		return len(descriptors)
	}

	old := new(root.Root)
	move := handover.Handle(handover.Of(old), "move", answer)
	handover.Of(old).OnRetire(func() {
		if n, err := move.AskNext("x", slices.Repeat([]int{int(writer.Fd())}, many)...); n != many || err != nil {
			t.Errorf("%d descriptors arrived, with the error %v", n, err)
		}
	})
	handovertest.Upgrade(t, old, func(next *root.Root) { handover.Handle(handover.Of(next), "move", answer) })
	writer.Close()
	if n, _ := reader.Read(make([]byte, 2)); n != 1 {
		t.Error("the last descriptor was not the pipe")
	}
}

func TestSlowRequestIsAwaitedButAStoppedProcessIsNot(t *testing.T) {
	t.Parallel()
	old := new(root.Root)
	slow := func(struct{}, []int) bool {
		time.Sleep(1500 * time.Millisecond)
		return true
	}
	handover.Handle(handover.Of(old), "slow", slow)
	var next *handover.Exchange
	handovertest.Upgrade(t, old, func(r *root.Root) { next = handover.Of(r) })

	pair, err := handover.Pair() // whose other end nobody reads
	must(t, err)
	conn, err := handover.Conn(pair[0])
	must(t, err)
	stopped := next.Connect(conn)
	next.AddOld(2, stopped)
	message := handover.Handle(next, "slow", slow)
	if replies := message.AskOld(struct{}{}); len(replies) != 1 || !replies[handovertest.OldPID] {
		t.Errorf("the replies are %v, want that of the process that runs", replies)
	}

	var asking sync.WaitGroup
	for range 800 {
		asking.Go(func() { message.Ask(stopped, struct{}{}) })
	}
	asking.Wait()
	if _, err := message.Ask(stopped, struct{}{}, int(os.Stderr.Fd())); !errors.Is(err, handover.ErrSilent) {
		t.Errorf("after many requests, one with a descriptor gave %v", err)
	}

	handover.CloseAll(pair[1:])
	<-stopped.Done()
	if _, err := message.Ask(stopped, struct{}{}); !errors.Is(err, handover.ErrGone) {
		t.Errorf("asking a process that has exited gave %v", err)
	}
}
