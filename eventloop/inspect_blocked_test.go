package eventloop

import (
	"sync/atomic"
	"time"
)

// HoldWatchdog keeps the watchdog from looking at any loop while f runs.
func HoldWatchdog(f func()) {
	watchdog.mutex.Lock()
	defer watchdog.mutex.Unlock()
	f()
}

// CountProfiles makes every loop due a report, and counts the profiles from now on. Call it within HoldWatchdog.
func CountProfiles() *atomic.Int32 {
	for l := range watchdog.running {
		l.runner.blocked.next = time.Time{}
	}
	count, take := new(atomic.Int32), watchdog.profile
	watchdog.profile = func() map[string][]string { count.Add(1); return take() }
	return count
}
