//go:build linux

package handlers_test

import (
	"net"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func TestAMirrorThatNeverReadsCostsNoClientItsDescriptor(t *testing.T) {
	t.Parallel()
	const descriptors = 200
	mirror := harness.Listen(t, func(net.Conn) { <-t.Context().Done() })
	server := harness.Serve(t, "tee {\nproxy "+mirror.Addr+"\n}\necho")
	server.LimitDescriptors(descriptors)
	for range 2 * descriptors {
		harness.Must(t, server.Visit("hi", "hi"))
		if open := server.Descriptors(); open > descriptors*3/4 {
			t.Fatalf("%d of %d descriptors are open, for one client", open, descriptors)
		}
	}
	server.WaitLog("a branch of tee was cut", "no spare file descriptor")
	harness.Eventually(t, "the newest clients are still mirrored", func() bool { return mirror.Accepted() > descriptors })

	// These need the descriptors that the remaining branches have.
	for range descriptors * 6 / 10 {
		server.DialEcho("")
	}
}
