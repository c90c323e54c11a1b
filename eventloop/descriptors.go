package eventloop

import "github.com/caddy-ioloop/ioloop/eventloop/internal/sys"

// A watcher is a task that runs when its descriptor is ready.
type watcher interface {
	task
	// notice records what is ready, just before the task runs.
	notice(sys.Flags)
}

type watched struct {
	watcher watcher
	// generation changes when the descriptor is forgotten, so that an event
	// still on its way cannot reach the next user of the same number.
	generation int32
}

func (l *Loop) watch(fd int, w watcher, flags sys.Flags) error {
	entry := l.entry(fd)
	if err := l.poller.Add(fd, entry.generation, flags); err != nil {
		return err
	}
	entry.watcher = w
	return nil
}

func (l *Loop) entry(fd int) *watched {
	if missing := fd + 1 - len(l.watched); missing > 0 {
		l.watched = append(l.watched, make([]watched, missing)...)
	}
	return &l.watched[fd]
}

func (l *Loop) rewatch(fd int, flags sys.Flags) error {
	return l.poller.Modify(fd, l.watched[fd].generation, flags)
}

// forget is enough before closing a descriptor that has no duplicate: that takes it out of epoll.
func (l *Loop) forget(fd int) {
	l.watched[fd] = watched{generation: l.watched[fd].generation + 1}
}

func (l *Loop) unwatch(fd int) {
	l.poller.Remove(fd)
	l.forget(fd)
}

func (l *Loop) deliver(events []sys.Event) {
	for _, event := range events {
		if entry := l.watched[event.FD]; entry.generation == event.Tag {
			entry.watcher.notice(event.Flags)
			l.call(entry.watcher)
		}
	}
}
