package sys

import (
	"encoding/binary"
	"errors"
	"os"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const maxEvents = 512

// A Poller is an epoll instance that other goroutines can wake.
//
// It sleeps by parking on the epoll descriptor in Go's own poller. A blocking
// epoll_wait would keep a processor from the program's other goroutines.
type Poller struct {
	epoll, eventfd int
	file           *os.File
	parking        syscall.RawConn
	collectFunc    func(uintptr) bool // made once, so that Sleep does not allocate
	alarm          time.Time          // the file's read deadline
	raw            [maxEvents]unix.EpollEvent
	events         []Event
}

// NewPoller returns a Poller that watches nothing yet.
func NewPoller() (*Poller, error) {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("epoll_create1", err)
	}
	eventfd, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		Close(epoll)
		return nil, os.NewSyscallError("eventfd", err)
	}
	p := &Poller{epoll: epoll, eventfd: eventfd, events: make([]Event, 0, maxEvents)}
	p.collectFunc = func(uintptr) bool { return p.collect() }
	nonblockErr := unix.SetNonblock(epoll, true) // or Go's poller does not take the file
	p.file = os.NewFile(uintptr(epoll), "epoll")
	p.parking, err = p.file.SyscallConn()
	// The eventfd is never read: with edge triggering, each write is an event.
	err = errors.Join(nonblockErr, err, p.file.SetReadDeadline(time.Time{}), p.Add(eventfd, 0, Readable|EdgeTriggered))
	if err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

// Add starts to watch fd. Its events carry tag.
func (p *Poller) Add(fd int, tag int32, flags Flags) error {
	return p.control(unix.EPOLL_CTL_ADD, fd, tag, flags)
}

// Modify changes what fd is watched for.
func (p *Poller) Modify(fd int, tag int32, flags Flags) error {
	return p.control(unix.EPOLL_CTL_MOD, fd, tag, flags)
}

// Remove stops watching fd.
func (p *Poller) Remove(fd int) {
	_ = p.control(unix.EPOLL_CTL_DEL, fd, 0, 0) // fails only if fd is not watched
}

func (p *Poller) control(op, fd int, tag int32, flags Flags) error {
	event := unix.EpollEvent{Events: uint32(flags), Fd: int32(fd), Pad: tag}
	return os.NewSyscallError("epoll_ctl", unix.EpollCtl(p.epoll, op, fd, &event))
}

// Poll returns the events that are ready now. They are valid until the next Poll or Sleep.
func (p *Poller) Poll() []Event {
	p.collect()
	return p.events
}

// Sleep waits for events, a Wake or the deadline, which may be zero. It may return early.
func (p *Poller) Sleep(deadline time.Time) []Event {
	// An alarm that is too early costs one empty turn, which is less than moving it every time.
	if !deadline.IsZero() && (p.alarm.IsZero() || deadline.Before(p.alarm)) {
		p.setAlarm(deadline)
	}
	if err := p.parking.Read(p.collectFunc); err != nil {
		p.setAlarm(time.Time{})
		p.collect()
	}
	return p.events
}

func (p *Poller) setAlarm(at time.Time) {
	p.alarm = at
	_ = p.file.SetReadDeadline(at) // NewPoller saw that it works
}

func (p *Poller) collect() bool {
	p.events = p.events[:0]
	n, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(p.epoll), uintptr(unsafe.Pointer(&p.raw)), maxEvents, 0, 0, 0)
	if errno != 0 {
		panic(os.NewSyscallError("epoll_pwait", errno)) // without a timeout it cannot be interrupted
	}
	for _, event := range p.raw[:n] {
		if int(event.Fd) != p.eventfd {
			p.events = append(p.events, Event{FD: event.Fd, Tag: event.Pad, Flags: Flags(event.Events)})
		}
	}
	return n > 0
}

// Wake ends the current or the next Sleep. Any goroutine may call it, until Close.
func (p *Poller) Wake() {
	var one [8]byte
	binary.NativeEndian.PutUint64(one[:], 1)
	_, _, _ = unix.RawSyscall(unix.SYS_WRITE, uintptr(p.eventfd), uintptr(unsafe.Pointer(&one)), 8)
}

// Close releases the Poller's descriptors.
func (p *Poller) Close() {
	_ = p.file.Close()
	Close(p.eventfd)
}
