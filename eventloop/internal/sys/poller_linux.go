package sys

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// maxEvents is a turn's share of events.
const maxEvents = 128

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
	batch          Batch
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
	p := &Poller{epoll: epoll, eventfd: eventfd, batch: Batch{Events: make([]Event, 0, maxEvents)}}
	p.collectFunc = func(uintptr) bool { return p.collect() }
	nonblockErr := unix.SetNonblock(epoll, true) // or Go's poller does not take the file
	p.file = os.NewFile(uintptr(epoll), "epoll")
	p.parking, err = p.file.SyscallConn()
	// The eventfd is never read: with edge triggering, each write is an event.
	err = errors.Join(nonblockErr, err, p.file.SetReadDeadline(time.Time{}), p.Add(eventfd, Tag{}, Readable|EdgeTriggered))
	if err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

// Add starts to watch fd. Its events carry tag.
func (p *Poller) Add(fd int, tag Tag, flags Flags) error {
	return p.control(unix.EPOLL_CTL_ADD, fd, tag, flags)
}

// Modify changes what fd is watched for.
func (p *Poller) Modify(fd int, tag Tag, flags Flags) error {
	return p.control(unix.EPOLL_CTL_MOD, fd, tag, flags)
}

// Remove stops watching fd. Any goroutine may call it, until Close.
func (p *Poller) Remove(fd int) {
	_ = p.control(unix.EPOLL_CTL_DEL, fd, Tag{}, 0) // fails only if fd is not watched
}

func (p *Poller) control(op, fd int, tag Tag, flags Flags) error {
	event := unix.EpollEvent{Events: uint32(flags), Fd: tag.Slot, Pad: tag.Generation}
	return os.NewSyscallError("epoll_ctl", unix.EpollCtl(p.epoll, op, fd, &event))
}

// Poll returns the events that are ready now.
func (p *Poller) Poll() Batch {
	p.collect()
	return p.batch
}

// Sleep waits for events, a Wake or the deadline, which may be zero. It may return early.
func (p *Poller) Sleep(deadline time.Time) Batch {
	// An alarm that is too early costs one empty turn, which is less than moving it every time.
	if !deadline.IsZero() && (p.alarm.IsZero() || deadline.Before(p.alarm)) {
		p.setAlarm(deadline)
	}
	if err := p.parking.Read(p.collectFunc); err != nil {
		p.setAlarm(time.Time{})
		p.collect()
	}
	return p.batch
}

func (p *Poller) setAlarm(at time.Time) {
	p.alarm = at
	_ = p.file.SetReadDeadline(at) // NewPoller saw that it works
}

func (p *Poller) collect() bool {
	n, _, errno := syscall.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(p.epoll), uintptr(unsafe.Pointer(&p.raw)), maxEvents, 0, 0, 0)
	if errno != 0 {
		panic(os.NewSyscallError("epoll_pwait", errno)) // without a timeout it cannot be interrupted
	}
	p.batch = Batch{Events: p.batch.Events[:0], Full: n == maxEvents}
	for _, event := range p.raw[:n] {
		if tag := (Tag{Slot: event.Fd, Generation: event.Pad}); tag == (Tag{}) {
			p.batch.Woken = true
		} else {
			p.batch.Events = append(p.batch.Events, Event{tag, Flags(event.Events)})
		}
	}
	return n > 0
}

// Wake ends the current or the next Sleep. Any goroutine may call it, until Close.
func (p *Poller) Wake() {
	var one [8]byte
	binary.NativeEndian.PutUint64(one[:], 1)
	_, _, _ = syscall.RawSyscall(unix.SYS_WRITE, uintptr(p.eventfd), uintptr(unsafe.Pointer(&one)), 8)
}

// Watched returns the descriptors that the Poller watches. Any goroutine may call it.
func (p *Poller) Watched() (fds []int) {
	info, _ := os.ReadFile(fmt.Sprint("/proc/self/fdinfo/", p.epoll))
	for line := range strings.Lines(string(info)) {
		var fd int
		if _, err := fmt.Sscanf(line, "tfd: %d", &fd); err == nil {
			fds = append(fds, fd)
		}
	}
	return fds
}

// Close releases the Poller's descriptors.
func (p *Poller) Close() {
	_ = p.file.Close()
	Close(p.eventfd)
}
