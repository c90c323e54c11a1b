//go:build linux

package tee

import (
	"testing"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/looptest"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/layer4test"
)

// A heartbeat goes on sending after its client's EOF, as a server of events does.
type heartbeat struct{}

var heartbeatsEnded = make(chan eventloop.Cause, 1)

func init() { caddy.RegisterModule(heartbeat{}) }

func (heartbeat) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "ioloop.handlers.heartbeat", New: func() caddy.Module { return new(heartbeat) }}
}

func (heartbeat) UnmarshalCaddyfile(*caddyfile.Dispenser) error { return nil }

func (heartbeat) Handle(c *layer4.Conn) {
	c.OnClose(func(cause eventloop.Cause, _ error) { heartbeatsEnded <- cause })
	var beat func()
	beat = func() {
		c.WriteString(".")
		eventloop.CallLater(c, time.Millisecond, beat)
	}
	beat()
}

func TestBranchThatNeverStopsReplyingEndsAfterItsClient(t *testing.T) {
	usual := maxFinish
	t.Cleanup(func() { maxFinish = usual })
	maxFinish = 50 * time.Millisecond

	if got := layer4test.NewServer(t, "tee {\nheartbeat\n}").Run("hi"); got.Output != "hi" {
		t.Errorf("got %v", got)
	}
	if cause := looptest.Receive(t, heartbeatsEnded); cause == eventloop.CauseShutdown {
		t.Errorf("the branch ended with %v", cause)
	}
}
