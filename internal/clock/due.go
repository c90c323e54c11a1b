package clock

import (
	"sync/atomic"
	"time"
)

// IsDue is true for one caller in each interval. It keeps the reading at which that is next so in next.
func IsDue(next *atomic.Int64, interval time.Duration) bool {
	now, due := Now(), next.Load()
	return int64(now) >= due && next.CompareAndSwap(due, int64(now+interval))
}
