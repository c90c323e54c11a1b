package throttle

import (
	"sync/atomic"
	"time"
)

const (
	maxWakeups = 50 // of one connection, in a second

	// These keep the arithmetic in range.
	minRate         = 0.001
	maxSize         = 1 << 50
	maxBurstSeconds = 1e9
)

type limit struct {
	Rate  float64 // bytes in a second
	Burst int
}

func (l *limit) cost(bytes int) time.Duration {
	return time.Duration(float64(bytes) / l.Rate * float64(time.Second))
}

// portion is how many bytes are worth waking for.
func (l *limit) portion() int { return min(l.Burst, int(l.Rate/(maxWakeups*0.8))+1) }

// A bucket is a token bucket whose state is one time: when it will be full again. Loops share one without a lock.
type bucket struct {
	*limit
	fullAt   atomic.Int64
	heaviest atomic.Int64 // the greatest fading of its UDP clients
	waiting  atomic.Int32 // connections that have a reservation
}

// available is negative while reservations are ahead of the clock.
func (b *bucket) available(now time.Duration) int {
	return b.Burst - int(max(time.Duration(b.fullAt.Load())-now, 0).Seconds()*b.Rate)
}

// waitFor returns how long it is until so many bytes are available.
func (b *bucket) waitFor(bytes int, now time.Duration) time.Duration {
	return time.Duration(b.fullAt.Load()) - b.cost(b.Burst-bytes) - now
}

// take takes bytes, whether or not they are available yet. A negative number gives some back.
func (b *bucket) take(bytes int, now time.Duration) {
	for {
		before := b.fullAt.Load()
		if b.fullAt.CompareAndSwap(before, max(before, int64(now))+int64(b.cost(bytes))) {
			return
		}
	}
}
