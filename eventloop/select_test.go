//go:build linux

package eventloop_test

import (
	"testing"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
)

func TestSelectSaysWhichWasDoneFirstAndCancelsTheOthers(t *testing.T) {
	st := newStepper(t)
	words := eventloop.NewQueue[string](0)
	nap, word := eventloop.Sleep(st.loop, time.Hour), words.Get(st.loop)
	selected := eventloop.Select(st.loop, nap, word)
	st.settle()
	wantFailure(t, selected, eventloop.ErrPending)
	words.Put(st.loop, "hello")
	st.settle()
	wantResult(t, selected, 1)
	wantResult(t, word, "hello")
	wantFailure(t, nap, eventloop.ErrCanceled)
}

func TestSelectLosesNoItemOfALoserOrWhenItIsCancelled(t *testing.T) {
	st := newStepper(t)
	words, numbers := eventloop.NewQueue[string](0), eventloop.NewQueue[int](0)
	selected := eventloop.Select(st.loop, words.Get(st.loop), numbers.Get(st.loop))
	numbers.Put(st.loop, 1)
	words.Put(st.loop, "one")
	st.settle()
	wantEqual(t, [...]int{words.Len(), numbers.Len()}, [...]int{1, 0})
	selected.Cancel()
	wantEqual(t, [...]int{words.Len(), numbers.Len()}, [...]int{1, 1})
}

func TestAWinnerThatFailedIsSelectedAndReportedUnlessItIsLookedAt(t *testing.T) {
	for _, look := range []bool{true, false} {
		st := newStepper(t)
		owner := st.owner()
		winner := eventloop.NewFuture[string](owner)
		selected := eventloop.Select(owner, st.owner(), winner)
		winner.SetError(errBoom)
		st.settle()
		wantResult(t, selected, 1)
		if look {
			wantFailure(t, winner, errBoom)
		}
		if owner.Cancel(); !look {
			wantIs(t, st.takeReport(), errBoom)
		}
	}
}
