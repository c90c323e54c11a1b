package shout

import (
	"strings"
	"testing"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/layer4/layer4test"
)

func TestEachLineComesBackInCapitals(t *testing.T) {
	server := layer4test.NewServer(t, `shout {
		prefix "> "
	}`)
	if got := server.RunEveryCut("one\ntwo"); got.Output != "> ONE\n> TWO" || got.Cause != eventloop.CauseDone {
		t.Errorf("got %v", got)
	}
	if got := server.Run(strings.Repeat("a", 1024)); got.Cause != eventloop.CauseTooLarge {
		t.Errorf("a line that is too long gave %v", got)
	}
}
