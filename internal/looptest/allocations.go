package looptest

import "testing"

// Allocations is [testing.AllocsPerRun] beside a running loop. It takes the least of three counts, because
// a turn that a loaded machine holds up makes the watchdog take a profile, which allocates hundreds of times.
func Allocations(runs int, f func()) float64 {
	least := testing.AllocsPerRun(runs, f)
	for tries := 1; tries < 3 && least > 0; tries++ {
		least = min(least, testing.AllocsPerRun(runs, f))
	}
	return least
}
