// Package handover is how a part of the process speaks to its counterparts in other processes, around
// an upgrade: it can [Carry] state over, [Count] what old processes have open, and [Handle] messages.
//
// A part registers when its root value is made, which must be while the config is provisioned. Values
// travel by encoding/gob, so only exported fields do, and a release may add some. A release that
// changes what a value means gives it another name. Package upgrade drives the exchange.
package handover

import (
	"bytes"
	"encoding/gob"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/caddy-ioloop/ioloop/internal/root"
)

// A Phase says where a process stands among those of an upgrade.
type Phase int32

// A process is in charge, except around an upgrade.
const (
	InCharge    Phase = iota
	TakingOver        // it is the new one, and the old one has not yet given way
	HandingOver       // it is the old one, and is in charge again if the new one fails
	Retired           // it serves only the connections that it has
)

// An Exchange is one process's side. Its zero value is ready.
type Exchange struct {
	phase    atomic.Int32
	handlers sync.Map // of handler, by name

	mu         sync.Mutex
	carried    map[string]carried
	inherited  map[string][]byte
	unreadable error // why some of that could not be restored
	old        map[int]*Link
	onRetire   []func()
	onTakeOver []func()

	nextMu sync.RWMutex // read-locked for the length of a request
	next   *Link        // to the process in charge, in one that has retired

	counts counts
}

// Of returns a process's Exchange.
func Of(r *root.Root) *Exchange {
	return root.Get(r, func(*root.Root) *Exchange { return new(Exchange) })
}

// Phase may be called from a loop.
func (x *Exchange) Phase() Phase { return Phase(x.phase.Load()) }

// Carry has a part's state go to the next process. Save runs on a goroutine before that one loads its config,
// and must change nothing, since the upgrade may fail. In the new process, restore runs before the config has loaded.
func Carry[T any](x *Exchange, name string, save func() T, restore func(T)) {
	x.mu.Lock()
	if x.carried == nil {
		x.carried = map[string]carried{}
	}
	x.carried[name] = carried{
		save: func() ([]byte, error) { return encode(save()) },
		restore: func(encoded []byte) error {
			state, err := decode[T](encoded)
			if err == nil {
				restore(state)
			}
			return err
		},
	}
	x.mu.Unlock()
	x.restore(name)
}

type carried struct {
	save    func() ([]byte, error)
	restore func([]byte) error
}

// restore gives a part its state, once both are there.
func (x *Exchange) restore(name string) {
	x.mu.Lock()
	part, registered := x.carried[name]
	state, inherited := x.inherited[name]
	if registered {
		delete(x.inherited, name)
	}
	x.mu.Unlock()
	if !registered || !inherited {
		return
	}
	if err := part.restore(state); err != nil {
		x.mu.Lock()
		defer x.mu.Unlock()
		x.unreadable = fmt.Errorf("cannot read the old process's %s: %w", name, err)
	}
}

// OnRetire has f run on a goroutine once the next process is sure to take over. This one accepts no
// more connections by then, but has its config and its UDP sockets. The upgrade waits for f.
func (x *Exchange) OnRetire(f func()) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.onRetire = append(x.onRetire, f)
}

// AfterTakeOver has f run once the old process has run its OnRetire functions, or has died.
// In a process that is not taking over, it calls f at once.
func (x *Exchange) AfterTakeOver(f func()) {
	x.mu.Lock()
	waits := x.Phase() == TakingOver
	if waits {
		x.onTakeOver = append(x.onTakeOver, f)
	}
	x.mu.Unlock()
	if !waits {
		f()
	}
}

// A Parcel is what all parts give to the next process before it loads its config.
type Parcel struct {
	States map[string][]byte
	Counts map[int]Counts // of each old process, by its ID
}

// Begin starts to hand over. It reports false if this process is not in charge.
func (x *Exchange) Begin() bool { return x.phase.CompareAndSwap(int32(InCharge), int32(HandingOver)) }

// Abandon undoes Begin.
func (x *Exchange) Abandon() { x.phase.CompareAndSwap(int32(HandingOver), int32(InCharge)) }

// Pack collects the parts' states and counts. This process's ID is pid.
func (x *Exchange) Pack(pid int) (Parcel, error) {
	x.mu.Lock()
	parts := maps.Clone(x.carried)
	x.mu.Unlock()

	parcel := Parcel{States: map[string][]byte{}, Counts: x.counts.ofOld()}
	parcel.Counts[pid] = x.OwnCounts()
	for name, part := range parts {
		state, err := part.save()
		if err != nil {
			return Parcel{}, fmt.Errorf("cannot pass on the %s: %w", name, err)
		}
		parcel.States[name] = state
	}
	return parcel, nil
}

// Unpack starts to take over.
func (x *Exchange) Unpack(parcel Parcel) {
	x.phase.Store(int32(TakingOver))
	x.mu.Lock()
	x.inherited = maps.Clone(parcel.States)
	x.mu.Unlock()
	for name := range parcel.States {
		x.restore(name)
	}
	for pid, counts := range parcel.Counts {
		x.SetCounts(pid, counts)
	}
}

// Unreadable returns an error if a part could not read the state that it was left.
func (x *Exchange) Unreadable() error {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.unreadable
}

// TakeCharge ends the taking over.
func (x *Exchange) TakeCharge() {
	x.mu.Lock()
	waiting := x.onTakeOver
	x.onTakeOver, x.inherited = nil, nil
	x.phase.Store(int32(InCharge))
	x.mu.Unlock()
	for _, f := range waiting {
		f()
	}
}

// Follow makes this an old process, whose messages go to the one at the other end of next.
// It waits for those that are under way to the one before.
func (x *Exchange) Follow(next *Link) {
	x.nextMu.Lock()
	defer x.nextMu.Unlock()
	x.next = next
	x.phase.Store(int32(Retired))
}

// Retire runs the OnRetire functions, side by side.
func (x *Exchange) Retire() {
	x.mu.Lock()
	hooks := slices.Clone(x.onRetire)
	x.mu.Unlock()
	var running sync.WaitGroup
	for _, f := range hooks {
		running.Go(f)
	}
	running.Wait()
}

// AddOld has messages for old processes go to one more.
func (x *Exchange) AddOld(pid int, link *Link) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.old == nil {
		x.old = map[int]*Link{}
	}
	x.old[pid] = link
}

// RemoveOld forgets an old process and its counts.
func (x *Exchange) RemoveOld(pid int) {
	x.mu.Lock()
	delete(x.old, pid)
	x.mu.Unlock()
	x.SetCounts(pid, nil)
}

// Old returns the links to old processes, by their IDs.
func (x *Exchange) Old() map[int]*Link {
	x.mu.Lock()
	defer x.mu.Unlock()
	return maps.Clone(x.old)
}

func encode[T any](value T) ([]byte, error) {
	var encoded bytes.Buffer
	err := gob.NewEncoder(&encoded).Encode(&value)
	return encoded.Bytes(), err
}

func decode[T any](encoded []byte) (value T, err error) {
	err = gob.NewDecoder(bytes.NewReader(encoded)).Decode(&value)
	return value, err
}
