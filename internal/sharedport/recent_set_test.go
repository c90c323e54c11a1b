package sharedport

import (
	"testing"
	"time"
)

func TestRecentSetForgetsAKeyOnlyOnceItIsOld(t *testing.T) {
	for _, start := range []time.Duration{0, (recentTimeMask - 70) * time.Second} {
		set := new(recentSet[int])
		set.add(1, start)
		set.add(2, start)
		set.add(2, start+time.Minute)
		later := start + 90*time.Second
		if !set.has(1, start+time.Minute, time.Minute) || set.has(1, later, time.Minute) || !set.has(2, later, time.Minute) || set.has(3, start, time.Minute) {
			t.Errorf("from %v on, it has the wrong keys", start)
		}
	}
}

func TestRecentSetKeepsAKeyInUseThroughAFlood(t *testing.T) {
	const inUse, eachSecond = -1, 1000
	set := new(recentSet[int])
	for key := range 2 * recentBuckets * recentPerBucket {
		now := time.Duration(key/eachSecond) * time.Second
		if set.add(key, now); key%eachSecond == 0 {
			set.add(inUse, now)
		}
		if !set.has(inUse, now, time.Minute) {
			t.Fatalf("it is gone after %d others", key)
		}
	}
}
