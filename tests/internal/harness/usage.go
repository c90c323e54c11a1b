//go:build linux

package harness

import (
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Descriptors counts the process's open file descriptors. The connection of an admin request that has just been
// answered may still be among them, so compare with [Eventually] and <=.
func (c *Caddy) Descriptors() int {
	c.t.Helper()
	entries, err := os.ReadDir(c.procPath("fd"))
	Must(c.t, err)
	return len(entries)
}

// LimitDescriptors sets how many descriptors the process may have open.
func (c *Caddy) LimitDescriptors(n int) {
	c.t.Helper()
	var limit unix.Rlimit
	Must(c.t, unix.Prlimit(c.cmd.Process.Pid, unix.RLIMIT_NOFILE, nil, &limit))
	limit.Cur = uint64(n)
	Must(c.t, unix.Prlimit(c.cmd.Process.Pid, unix.RLIMIT_NOFILE, &limit, nil))
}

// Goroutines counts the process's goroutines, those that answer the question included.
func (c *Caddy) Goroutines() (n int) {
	c.t.Helper()
	_, err := fmt.Sscanf(c.Get("/debug/pprof/goroutine?debug=1"), "goroutine profile: total %d", &n)
	Must(c.t, err)
	return n
}

// MemStats returns the Go runtime's statistics.
func (c *Caddy) MemStats() runtime.MemStats {
	c.t.Helper()
	var vars struct{ MemStats runtime.MemStats }
	c.GetJSON("/debug/vars", &vars)
	return vars.MemStats
}

// Heap returns the bytes that are live on the heap. Unlike [Caddy.RSS], it holds under the race detector.
func (c *Caddy) Heap() (bytes int) {
	c.t.Helper()
	const collect = "/debug/pprof/heap?gc=1&debug=1"
	c.Get(collect) // A sync.Pool lets go at the second collection.
	_, stats, _ := strings.Cut(c.Get(collect), "# HeapAlloc = ")
	_, err := fmt.Sscan(stats, &bytes)
	Must(c.t, err)
	return bytes
}

// RSS returns the process's resident memory in bytes, without the pages of its binary.
func (c *Caddy) RSS() int {
	c.t.Helper()
	return (c.procField("statm", 2) - c.procField("statm", 3)) * os.Getpagesize()
}

// CPU returns the processor time that the process has used, in steps of 10 ms.
func (c *Caddy) CPU() time.Duration {
	c.t.Helper()
	const userTicks, systemTicks = 14, 15
	return time.Duration(c.procField("stat", userTicks)+c.procField("stat", systemTicks)) * 10 * time.Millisecond
}

// ExpectIdle waits for half a second in which the process uses next to no processor time. A spinning loop has none.
func (c *Caddy) ExpectIdle() {
	c.t.Helper()
	Eventually(c.t, "caddy to stop using the processor", func() bool {
		before := c.CPU()
		time.Sleep(500 * time.Millisecond)
		return c.CPU()-before <= 10*time.Millisecond
	})
}

func (c *Caddy) procPath(name string) string {
	return fmt.Sprintf("/proc/%d/%s", c.cmd.Process.Pid, name)
}

// procField counts fields from 1, as proc(5) does.
func (c *Caddy) procField(name string, field int) int {
	c.t.Helper()
	text, err := os.ReadFile(c.procPath(name))
	Must(c.t, err)
	value, err := strconv.Atoi(strings.Fields(string(text))[field-1])
	Must(c.t, err)
	return value
}
