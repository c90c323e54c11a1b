package throttle

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

// A sender is a client on a simulated clock, whose timers fire up to a millisecond late.
type sender struct {
	*meter
	message        int           // the most that it has at once
	pause          time.Duration // after each
	next           time.Duration
	bytes, wakeups int
}

// simulate runs the senders, and counts what they do in the last two of six seconds.
func simulate(senders []*sender) {
	random := rand.New(rand.NewPCG(1, 2))
	for {
		s := slices.MinFunc(senders, func(a, b *sender) int { return int(a.next - b.next) })
		now := s.next
		if now > 6*time.Second {
			return
		}
		n, wait := s.allow(now)
		if n = min(n, s.message); n > 0 {
			s.spend(n, now)
			s.next = now + s.pause + 10*time.Microsecond
		} else {
			s.next = now + wait + time.Duration(random.Int64N(int64(time.Millisecond)))
		}
		if s.bytes += n; n == 0 {
			s.wakeups++
		}
		if now < 4*time.Second {
			s.bytes, s.wakeups = 0, 0
		}
	}
}

func TestRatesAreAccurateEvenAndWakeSeldom(t *testing.T) {
	limitOf := func(rate float64, burst int) *limit {
		l, _ := newLimit("read", rate, burst)
		return &l
	}
	for name, test := range map[string]struct {
		each, total  *limit
		bulk, chatty int
		want         float64 // for each bulk sender, in a second
	}{
		"own":                     {each: limitOf(1e6, 0), bulk: 1, want: 1e6},
		"own, smallest burst":     {each: limitOf(1e6, 1), bulk: 1, want: 1e6},
		"own, slow":               {each: limitOf(30, 0), bulk: 1, want: 30},
		"own, fast":               {each: limitOf(1e9, 0), bulk: 1, want: 1e9},
		"total, alone":            {total: limitOf(1e6, 1), bulk: 1, want: 1e6},
		"total, fast":             {total: limitOf(1e9, 0), bulk: 2, want: 1e9 / 2},
		"total, shared by few":    {total: limitOf(1e6, 0), bulk: 3, want: 1e6 / 3},
		"total, shared by many":   {total: limitOf(1e7, 0), bulk: 200, want: 1e7 / 200},
		"total above the own":     {each: limitOf(1e5, 0), total: limitOf(1e6, 0), bulk: 4, want: 1e5},
		"total below the own":     {each: limitOf(5e5, 0), total: limitOf(1e6, 0), bulk: 4, want: 1e6 / 4},
		"total, beside the quiet": {total: limitOf(1e6, 0), bulk: 2, chatty: 20, want: 1e6 / 2},
	} {
		d := direction{each: test.each}
		if test.total != nil {
			d.total = &bucket{limit: test.total}
		}
		var senders []*sender
		for range test.bulk {
			senders = append(senders, &sender{meter: d.newMeter(), message: 256 << 10})
		}
		for range test.chatty {
			senders = append(senders, &sender{meter: d.newMeter(), message: 10, pause: 100 * time.Millisecond})
		}
		simulate(senders)
		sum := 0
		for _, s := range senders[:test.bulk] {
			sum += s.bytes
			// One portion more or less falls into the two seconds.
			if rate := float64(s.bytes) / 2; math.Abs(rate/test.want-1) > 0.11 || s.wakeups > 2*maxWakeups+1 {
				t.Errorf("%s: %.0f B/s with %d wakeups, want %.0f", name, rate, s.wakeups, test.want)
			}
		}
		if mean := float64(sum) / 2 / float64(test.bulk); math.Abs(mean/test.want-1) > 0.05 {
			t.Errorf("%s: %.0f B/s on average, want %.0f", name, mean, test.want)
		}
	}
}
