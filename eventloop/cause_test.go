package eventloop_test

import (
	"slices"
	"testing"

	"github.com/caddy-ioloop/ioloop/eventloop"
)

func TestANameHasOneCause(t *testing.T) {
	if got := eventloop.NewCause("reset"); got != eventloop.CauseReset {
		t.Errorf("a known name gave cause %d", got)
	}
	added := eventloop.NewCause("quota_exceeded")
	if added.String() != "quota_exceeded" || eventloop.NewCause("quota_exceeded") != added {
		t.Errorf("the new cause is %q, and is not found again", added)
	}
	if all := eventloop.Causes(); !slices.Contains(all, added) || all[0] != eventloop.CauseDone {
		t.Errorf("the causes are %v", all)
	}
}
