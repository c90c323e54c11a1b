package pubsub

import (
	"sync"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/layer4"
)

// subscribers are those of one loop, by channel. Only that loop touches them.
type subscribers map[string]map[*layer4.Conn]bool

// local belongs to the package, since a reload makes a new Handler while the old one's connections go on.
var local layer4.PerLoop[subscribers]

// A delivery is messages for one channel, as they are sent. It does not change once it is broadcast.
type delivery struct {
	channel string
	events  []byte
}

// broadcast has each loop write to its own subscribers.
func broadcast(batch []delivery) {
	local.Each(func(here subscribers) {
		for _, d := range batch {
			for c := range here[d.channel] {
				c.Write(d.events)
			}
		}
	})
}

// shared is what all loops read. Its lock is never held for more than a map's lookup or change.
var shared = struct {
	sync.RWMutex
	audience map[string]int
	loops    []*eventloop.Loop // that have had subscribers
}{audience: map[string]int{}}

func subscribersOn(loop *eventloop.Loop) subscribers {
	return local.Get(loop, func(*eventloop.Loop) subscribers {
		shared.Lock()
		defer shared.Unlock()
		shared.loops = append(shared.loops, loop)
		return subscribers{}
	})
}

func subscribe(c *layer4.Conn, channel string) {
	here := subscribersOn(c.Loop())
	if here[channel] == nil {
		here[channel] = map[*layer4.Conn]bool{}
	}
	here[channel][c] = true
	changeAudience(channel, +1)
}

func unsubscribe(c *layer4.Conn, channel string) {
	here := subscribersOn(c.Loop())
	delete(here[channel], c)
	if len(here[channel]) == 0 {
		delete(here, channel)
	}
	changeAudience(channel, -1)
}

func changeAudience(channel string, by int) {
	shared.Lock()
	defer shared.Unlock()
	shared.audience[channel] += by
	if shared.audience[channel] == 0 {
		delete(shared.audience, channel)
	}
}

func audience(channel []byte) int {
	shared.RLock()
	defer shared.RUnlock()
	return shared.audience[string(channel)]
}

// awaitDeliveries waits until each loop has run what was posted to it so far.
func awaitDeliveries(co *eventloop.Coroutine) {
	shared.RLock()
	loops := shared.loops
	shared.RUnlock()
	for _, loop := range loops {
		reached := eventloop.NewFuture[struct{}](co)
		if loop.Post(func() { reached.PostResult(struct{}{}, nil) }) {
			_, _ = reached.Await(co) // it has no error to give
		}
	}
}
