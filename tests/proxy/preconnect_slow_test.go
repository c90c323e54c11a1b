//go:build linux && slow

package proxy_test

import (
	"testing"
	"time"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func TestAnUpstreamThatClosedAReadyConnectionGetsMoreAfterAMinute(t *testing.T) {
	t.Parallel()
	u := listenQuietly(t, "a")
	harness.Serve(t, "proxy "+u.Addr+" {\npreconnect 1\n}")
	u.awaitReady(1)
	harness.Must(t, u.waiting()[0].Close())
	time.Sleep(58 * time.Second)
	expectMadeInAll(1, u)
	u.awaitReady(1)
}
