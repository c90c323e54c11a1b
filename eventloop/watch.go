package eventloop

import (
	"fmt"
	"syscall"

	"github.com/caddy-ioloop/ioloop/eventloop/internal/sys"
)

// Events is a set of things that a descriptor can be ready for.
type Events uint32

const (
	// Readable means that a read will not block.
	Readable = Events(sys.Readable)
	// Writable means that there is room to write.
	Writable = Events(sys.Writable)
	// HungUp means that the other end is closed or has failed. It is always
	// watched for, and may come while there is still input to read.
	HungUp = Events(sys.HungUp)
)

// A Watcher calls a function when a descriptor is ready.
type Watcher struct {
	link     link
	owner    Owner
	fd       int // -1 once closed
	slot     slot
	callback func(Events)
	ready    Events
}

// Watch calls callback in every turn in which file is ready for any of events,
// until the Watcher is closed or owner ends. The file may be anything that epoll
// takes: a pipe, a terminal, a UDP socket, or any descriptor through [os.NewFile].
//
// The Watcher holds a duplicate of the descriptor, so close both. The callback
// does the reading and writing, and closes the Watcher at the end of input.
func Watch(owner Owner, file syscall.Conn, events Events, callback func(ready Events)) (*Watcher, error) {
	if owner.owned().ended {
		return nil, ErrCanceled
	}
	fd, err := duplicate(file)
	if err != nil {
		return nil, err
	}
	w := &Watcher{owner: owner, fd: fd, callback: callback}
	w.slot, err = owner.Loop().watch(fd, w, events.flags())
	if err != nil {
		sys.Close(fd)
		return nil, fmt.Errorf("cannot watch the descriptor (read a regular file with RunInExecutor): %w", err)
	}
	owner.owned().add(&w.link, w)
	return w, nil
}

func (e Events) flags() sys.Flags { return sys.Flags(e & (Readable | Writable)) }

// SetEvents changes what is watched for.
func (w *Watcher) SetEvents(events Events) error {
	if w.fd < 0 {
		return ErrCanceled
	}
	return w.owner.Loop().rewatch(w.fd, w.slot, events.flags())
}

// Close stops watching.
func (w *Watcher) Close() {
	if w.fd >= 0 {
		w.link.remove()
		w.owner.Loop().unwatch(w.fd, w.slot)
		sys.Close(w.fd)
		w.fd = -1
	}
}

func (w *Watcher) notice(flags sys.Flags) {
	w.ready = Events(flags) & (Readable | Writable | HungUp)
	if flags&sys.Failed != 0 {
		w.ready |= HungUp
	}
}

func (w *Watcher) run()                { w.callback(w.ready) }
func (w *Watcher) ownerEnded(bool)     { w.Close() }
func (w *Watcher) blame() (Owner, any) { return watcherOwner{w.owner, w}, w.callback }

// A watcherOwner closes the Watcher on a panic, which would otherwise come again in every turn.
type watcherOwner struct {
	Owner
	watcher *Watcher
}

func (o watcherOwner) fail(err error) {
	o.watcher.Close()
	o.Owner.fail(err)
}
