//go:build unix

package main

import (
	"fmt"
	"testing"
)

// BenchmarkPrimitives gives our side alone, for profiling. Its ns/op is CPU time.
func BenchmarkPrimitives(b *testing.B) {
	for _, w := range workloads {
		for _, pending := range []int{10, 1_000_000} {
			b.Run(fmt.Sprintf("%s/pending=%d", w.name, pending), func(b *testing.B) {
				cost, err := w.measure(pending, max(leastRounds, b.N/pending))
				if err != nil {
					b.Fatal(err)
				}
				b.ReportMetric(cost, "ns/op")
			})
		}
	}
}

func TestEveryWorkloadFinishesTheOperationsThatItCounts(t *testing.T) {
	for _, w := range workloads {
		if _, err := w.measure(10, 100); err != nil {
			t.Error(err)
		}
	}
}
