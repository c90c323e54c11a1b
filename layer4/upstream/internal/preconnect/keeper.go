// Package preconnect keeps connections to upstreams ready for new clients.
//
// They all wait on one loop, the [Keeper]'s, which runs no handlers. A client claims one from its upstream's [Stock]
// with an atomic count, and the connection then moves to that client's loop. So a few serve any number of loops,
// and a client that finds none does not wait for the keeper.
package preconnect

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/handover"
	"github.com/caddy-ioloop/ioloop/internal/root"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/upstream/internal/sideloop"
)

// reviewInterval is how often stocks look for what nobody tells them of: room, descriptors, the end of a pause, a name's addresses.
const reviewInterval = 250 * time.Millisecond

// A Keeper runs a process's stocks.
type Keeper struct {
	exchange *handover.Exchange
	starting sync.Mutex
	loop     atomic.Pointer[eventloop.Loop]
	woken    atomic.Bool

	// These belong to the loop.
	stocks map[*Stock]bool
	duty   *eventloop.Future[struct{}] // owns the timer and the watch for a shortage, while there are stocks
}

// Of returns a process's Keeper.
func Of(r *root.Root) *Keeper { return root.Get(r, newKeeper) }

func newKeeper(r *root.Root) *Keeper {
	k := &Keeper{exchange: handover.Of(r), stocks: map[*Stock]bool{}}
	k.exchange.OnRetire(k.Wake)
	return k
}

// Start starts the loop, unless that runs already. It must succeed before Keep.
func (k *Keeper) Start() error {
	k.starting.Lock()
	defer k.starting.Unlock()
	if k.loop.Load() != nil {
		return nil
	}
	loop, err := sideloop.Start(layer4.Log(), "trouble on the loop that connects in advance")
	if err == nil {
		k.loop.Store(loop)
	}
	return err
}

// Wake has every stock look at its upstream again. Any goroutine may call it, and k may be nil.
func (k *Keeper) Wake() {
	if k != nil && k.loop.Load() != nil && !k.woken.Swap(true) {
		k.post(k.review)
	}
}

func (k *Keeper) post(f func()) { k.loop.Load().Post(f) }

// inCharge is false in an old process, and in a new one while the old one still has its own connections ready.
func (k *Keeper) inCharge() bool {
	phase := k.exchange.Phase()
	return phase == handover.InCharge || phase == handover.HandingOver
}

func (k *Keeper) review() {
	k.woken.Store(false)
	for s := range k.stocks {
		s.review()
	}
}

func (k *Keeper) add(s *Stock) {
	if len(k.stocks) == 0 {
		k.duty = eventloop.NewFuture[struct{}](k.loop.Load())
		eventloop.CallEvery(k.duty, reviewInterval, k.review)
		k.watchForShortage()
	}
	k.stocks[s] = true
}

func (k *Keeper) remove(s *Stock) {
	delete(k.stocks, s)
	if len(k.stocks) == 0 {
		k.duty.SetResult(struct{}{})
	}
}

// watchForShortage gives all descriptors up when a client or a dial has to wait for one.
func (k *Keeper) watchForShortage() {
	duty := k.duty
	eventloop.WaitShortage(duty).AddDoneCallback(func(struct{}, error) {
		if duty.Done() {
			return
		}
		for s := range k.stocks {
			s.closeAll()
		}
		k.watchForShortage()
	})
}
