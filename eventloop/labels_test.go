//go:build linux

package eventloop_test

import (
	"context"
	"runtime/pprof"
	"strings"
	"testing"

	"github.com/caddy-ioloop/ioloop/eventloop"
)

// ownLabels returns the line of the goroutine profile that has the caller's labels, or "".
func ownLabels(t *testing.T) string {
	var profile strings.Builder
	succeed(t, pprof.Lookup("goroutine").WriteTo(&profile, 1))
	for record := range strings.SplitSeq(profile.String(), "\n\n") {
		if _, rest, ok := strings.Cut(record, "# labels: "); ok && strings.Contains(record, "ownLabels") {
			labels, _, _ := strings.Cut(rest, "\n")
			return labels
		}
	}
	return ""
}

func TestALoopKeepsItsCallersProfileLabels(t *testing.T) {
	loop := newStepper(t).loop
	for _, tenant := range []string{"a", "b"} {
		pprof.Do(t.Context(), pprof.Labels("tenant", tenant), func(context.Context) {
			label := `"tenant":"` + tenant + `"`
			var inside string
			eventloop.CallSoon(loop, func() {
				inside = ownLabels(t)
				loop.Stop()
			})
			loop.Run()
			if !strings.Contains(inside, label) || !strings.Contains(inside, `"eventloop"`) {
				t.Errorf("a callback has the labels %q", inside)
			}
			wantEqual(t, ownLabels(t), "{"+label+"}")
		})
	}
	_, err := eventloop.RunSync(loop, func(*eventloop.Coroutine) (int, error) { return 0, nil })
	succeed(t, err)
	wantEqual(t, ownLabels(t), "")
}
