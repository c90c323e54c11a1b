package throttle

import (
	"math"
	"slices"
	"testing"
	"time"
)

func TestDatagramsShareATotalEvenly(t *testing.T) {
	const total, size, seconds = 1e6, 1200, 10
	for name, rates := range map[string][]float64{
		"one heavy":           {5e6},
		"heavy and light":     {5e6, 6e4},
		"unequally heavy":     {9e6, 3e6, 6e5, 6e4},
		"many heavy":          {2e6, 2e6, 2e6, 2e6, 2e6, 2e6, 2e6, 2e6, 2e6, 4e4},
		"together just under": {6e5, 3e5},
	} {
		for _, burst := range []int{total, total / 10} {
			shared := &bucket{limit: &limit{Rate: total, Burst: burst}}
			meters, due, passed, lost := make([]datagramMeter, len(rates)), make([]float64, len(rates)), make([]float64, len(rates)), make([]int, len(rates))
			for now := time.Duration(0); now < (seconds+5)*time.Second; now += 100 * time.Microsecond {
				for i, rate := range rates {
					for meters[i].total = shared; due[i] <= now.Seconds(); due[i] += size / rate {
						if !meters[i].pass(size, now) {
							lost[i]++
						} else if now > 5*time.Second {
							passed[i] += size / seconds
						}
					}
				}
			}
			left := total
			for i := range slices.Backward(rates) { // from the lightest
				fair := min(rates[i], left/float64(i+1))
				left -= fair
				if math.Abs(passed[i]-fair) > fair/10 || fair == rates[i] && lost[i] > 0 {
					t.Errorf("%s, burst %d: a sender of %.0f got %.0f and lost %d datagrams; its share is %.0f", name, burst, rates[i], passed[i], lost[i], fair)
				}
			}
		}
	}
}
