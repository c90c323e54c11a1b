//go:build linux

package lookup

import (
	"encoding/binary"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/eventloop/httpclient"
	"github.com/caddy-ioloop/ioloop/internal/root"
)

// idleLoop is never run, so the test's goroutine may use it.
func idleLoop(t *testing.T) *eventloop.Loop {
	loop, err := eventloop.New(eventloop.Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(loop.Close)
	return loop
}

// visit looks up a name, has the service admit it if need be, and reports whether it was cached.
func visit(c *cache, loop *eventloop.Loop, name int) bool {
	var k key
	binary.LittleEndian.PutUint64(k[:], uint64(name))
	cached, pending, _ := c.find(k, loop)
	if cached == nil {
		c.complete(pending, new(answer), nil)
	}
	return cached != nil
}

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestMillionNamesLeaveMemoryBoundedAndABusyNameCached(t *testing.T) {
	loop, c := idleLoop(t), new(Caches).newCache(t.Name(), defaultCacheSize, time.Hour, 0)
	before := liveHeap()
	for name := range 1_000_000 {
		visit(c, loop, name)
		if name%1000 == 1 && !visit(c, loop, 0) {
			t.Fatalf("the busy name was dropped after %d others", name)
		}
	}
	if grown, size := liveHeap()-before, c.size.Load(); grown > 5<<20 || size != defaultCacheSize {
		t.Errorf("%d answers take %d bytes", size, grown)
	}
}

func TestCacheHoldsAsManyAnswersAsItsSize(t *testing.T) {
	loop := idleLoop(t)
	for _, size := range []int{1, 3, 1025, defaultCacheSize} {
		c := new(Caches).newCache(t.Name(), size, time.Hour, 0)
		for round := range 2 {
			for name := range size {
				if cached := visit(c, loop, name); cached != (round == 1) {
					t.Fatalf("with size %d, in round %d, name %d: cached is %v", size, round, name, cached)
				}
			}
		}
	}
}

func TestPurgeForgetsAnswersEvenThoseOnTheirWay(t *testing.T) {
	caches := Of(new(root.Root))
	loop, c := idleLoop(t), caches.newCache(t.Name(), 10, time.Hour, 0)
	caches.byDirective.LoadOrStore(t.Name(), c)
	visit(c, loop, 1)
	visit(c, loop, 1)
	_, pending, w := c.find(key{}, loop)
	if got := caches.Status(); len(got) != 1 || got[0].Entries != 1 || got[0].Misses != 2*got[0].Hits {
		t.Errorf("the status is %+v", got)
	}

	if dropped := caches.Purge(); dropped != 1 {
		t.Errorf("it dropped %d answers", dropped)
	}
	c.complete(pending, new(answer), nil)
	if !w.Done() || visit(c, loop, 0) || visit(c, loop, 1) {
		t.Error("the waiter has no answer, or one from before the purge is cached")
	}
}

func TestKeyCoversAllOfTheRequest(t *testing.T) {
	long, seen := strings.Repeat("x", 1000), map[key]bool{}
	for _, texts := range [][3]string{{"a", "b", "c"}, {"ab", "", "c"}, {"a", "bc", ""}, {"a", long, "c"}, {"a", long, "d"}} {
		k := keyOf(&httpclient.Request{URL: texts[0], Header: []httpclient.Field{{Value: texts[1]}, {Value: texts[2]}}})
		if seen[k] {
			t.Errorf("%.20q has another request's key", texts)
		}
		seen[k] = true
	}
}
