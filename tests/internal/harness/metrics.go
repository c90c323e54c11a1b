//go:build linux

package harness

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Metric returns the sum of the series caddy_ioloop_NAME that have all of the labels, such as `cause="done"`.
func (c *Caddy) Metric(name string, labels ...string) (sum float64) {
	c.t.Helper()
	for line := range strings.Lines(c.Get("/metrics")) {
		rest, _ := strings.CutPrefix(line, "caddy_ioloop_"+name)
		lacks := func(label string) bool { return !strings.Contains(rest, label) }
		if (rest[0] == '{' || rest[0] == ' ') && !slices.ContainsFunc(labels, lacks) {
			value, err := strconv.ParseFloat(strings.TrimSpace(rest[strings.LastIndex(rest, " "):]), 64)
			Must(c.t, err)
			sum += value
		}
	}
	return sum
}

// WaitMetric waits until [Caddy.Metric] is want.
func (c *Caddy) WaitMetric(want float64, name string, labels ...string) {
	c.t.Helper()
	Eventually(c.t, fmt.Sprintf("%s%s to be %v", name, labels, want), func() bool { return c.Metric(name, labels...) == want })
}
