//go:build linux

package eventloop_test

import (
	"os"
	"regexp"
	"strconv"
	"testing"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/looptest"
)

func TestNoLoopWaitsForTheKernelToGrowTheDescriptorTable(t *testing.T) {
	if !inOwnProcess(t) {
		return
	}
	looptest.Start(t)
	status, err := os.ReadFile("/proc/self/status")
	succeed(t, err)
	size, err := strconv.Atoi(string(regexp.MustCompile(`FDSize:\s*(\d+)`).FindSubmatch(status)[1]))
	succeed(t, err)
	if want := min(eventloop.DescriptorLimit(), 1<<16); size < want {
		t.Errorf("the table has room for %d descriptors, want %d", size, want)
	}
}
