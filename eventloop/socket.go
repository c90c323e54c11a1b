package eventloop

import (
	"errors"
	"io"
	"syscall"

	"github.com/caddy-ioloop/ioloop/eventloop/internal/sys"
)

// A plainSocket is a stream as its own transport, so that the usual case takes no memory.
type plainSocket Stream

// finState is how far the peer's FIN has come.
type finState uint8

const (
	noFIN     finState = iota
	finQueued          // behind input that may be unread
	finRead
)

// A watchLevel only rises. An accepted stream asks for room to write when its socket is first full.
type watchLevel uint8

const (
	noEvents watchLevel = iota
	inputEvents
	allEvents
)

var watchFlags = [...]sys.Flags{
	inputEvents: sys.EdgeTriggered | sys.Readable | sys.Urgent | sys.PeerClosed,
	allEvents:   sys.EdgeTriggered | sys.Readable | sys.Urgent | sys.PeerClosed | sys.Writable,
}

func (s *Stream) watchFor(level watchLevel) {
	if s.state == closed || level <= s.watchedFor {
		return
	}
	var err error
	if s.watchedFor == noEvents {
		err = s.loop.startWatching(int(s.fd), s.slot, watchFlags[level])
	} else {
		err = s.loop.rewatch(int(s.fd), s.slot, watchFlags[level])
	}
	s.watchedFor = level
	if err != nil {
		s.breakWith(err)
	}
}

func (s *Stream) notice(flags sys.Flags) {
	if flags&^sys.Writable != 0 {
		s.endBulkAfterPause()
		s.readable = true
	}
	if flags&(sys.PeerClosed|sys.HungUp) != 0 {
		s.fin = max(s.fin, finQueued)
	}
	if flags&sys.Urgent != 0 && !s.urgent {
		s.urgent = true
		sys.InlineUrgentData(int(s.fd)) // TCP sockets have it already, and Unix ones do not
	}
	if flags&sys.Failed != 0 {
		if err := sys.TakeError(int(s.fd)); err != nil {
			s.breakWith(err)
		}
	}
	if flags&sys.HungUp != 0 && s.takesOutput() {
		s.extra().peerGone = true
	}
	if flags&(sys.Writable|sys.HungUp) != 0 && s.full {
		s.resumeOutput()
	}
}

func (k *plainSocket) canReceive() bool {
	return k.readable || k.fin == finRead || (*Stream)(k).broken()
}

// receive returns what broke the socket only when all that came before has been read.
func (k *plainSocket) receive(into []byte) (int, error) {
	s := (*Stream)(k)
	if s.fin == finRead {
		return 0, io.EOF
	}
	n, more, err := k.read(into)
	if n > 0 {
		s.noteReceived(n)
		// A short read has emptied the queue, and more data will bring an event.
		// But a FIN or an error that came with these bytes will not.
		s.readable = more || n == len(into) || s.fin == finQueued || s.urgent || s.broken()
		return n, nil
	}

	s.readable = false
	switch {
	case err == nil && (!s.broken() || errors.Is(s.rare.brokenBy, syscall.EPIPE)):
		// EPIPE is how Linux reports a reset that came after the peer's FIN.
		s.fin = finRead
		return 0, io.EOF
	case err != nil && !wouldBlock(err):
		s.breakWith(err)
	case !s.broken():
		return 0, nil
	}
	return 0, s.rare.brokenBy
}

// read also reports whether it stopped short with more input behind.
func (k *plainSocket) read(into []byte) (n int, more bool, err error) {
	s := (*Stream)(k)
	if s.isUnix() {
		return sys.ReceiveUnix(int(s.fd), into)
	}
	if s.urgent || s.filled { // a read that follows another comes before the event that would tell of it
		s.noteUrgentByte()
	}
	n, err = sys.Receive(int(s.fd), into)
	return n, false, err
}

func (k *plainSocket) send(p []byte) (n int) {
	s := (*Stream)(k)
	var err error
	if s.rare != nil && s.rare.urgent.out > s.bytesOut {
		n, err = s.sendToUrgentByte(p)
	} else {
		n, err = sys.Send(int(s.fd), p)
	}
	s.noteSent(n, err)
	return n
}

func (*plainSocket) flush(bool)            {}
func (*plainSocket) held() int             { return 0 }
func (*plainSocket) window() int           { return readSize }
func (k *plainSocket) unacknowledged() int { return sys.Unacknowledged(int(k.fd)) }

// sendFIN ignores an error: a socket that has broken says why in its event.
func (k *plainSocket) sendFIN() {
	_ = sys.SendFIN(int(k.fd))
	if k.loop.exiting.Load() {
		sys.FINOnClose(int(k.fd))
	}
}

func (k *plainSocket) close() {
	s := (*Stream)(k)
	kept := s.state == spent && s.loop.dialled.spent.keep(s)
	if !kept {
		k.closeDescriptor()
	}
	s.releaseDescriptors()
	s.loop.streams--
}

func (k *plainSocket) closeDescriptor() {
	fd := int(k.fd)
	if k.state.resets() {
		sys.ResetOnClose(fd)
	} else if k.loop.exiting.Load() {
		sys.FINOnClose(fd)
	}
	if k.origin == adopted && k.watchedFor != noEvents {
		k.loop.unwatch(fd, k.slot)
	} else {
		k.loop.forget(k.slot)
	}
	sys.Close(fd)
}

func wouldBlock(err error) bool {
	errno, ok := err.(syscall.Errno) //nolint:errorlint // package sys returns these bare, and this is the hot path
	return ok && errno == syscall.EAGAIN
}
