package tracing

import (
	"testing"

	"github.com/caddy-ioloop/ioloop/layer4"
)

func TestAHubIsWatchedUntilItsLastWatcherStops(t *testing.T) {
	var hub Hub
	first, second := hub.Watch(Filter{}, 0), hub.Watch(Filter{}, 0)
	hub.Stop(first)
	if !hub.Watched() {
		t.Error("the second watcher has gone with the first")
	}
	hub.Stop(second)
	if hub.Watched() {
		t.Error("clients still pay for a trace")
	}
}

// BenchmarkUnwatched is all that tracing costs a proxied connection while nobody watches:
// the server asks the hub, and each step of the way looks for the client's trace.
func BenchmarkUnwatched(b *testing.B) {
	const steps = 10
	hub, client := new(Hub), new(layer4.Client)
	b.ReportAllocs()
	for b.Loop() {
		watched := hub.Watched()
		for range steps {
			watched = watched || client.Trace().Watched()
		}
		if watched {
			b.Fatal("somebody watches")
		}
	}
}
