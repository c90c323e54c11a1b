package sys

import (
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// These calls are raw: they never block, so the scheduler need not hear of them. One that it hears of
// wakes its monitor thread, which then polls every 20 µs for a while.
// They are made through package syscall, which package unix would reach by two more calls.

// Receive reads from a socket. It returns 0 and no error at the end of input.
func Receive(fd int, p []byte) (int, error) {
	return result(syscall.RawSyscall6(unix.SYS_RECVFROM, uintptr(fd), uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)), 0, 0, 0))
}

// Send writes as much of p to a socket as the kernel takes.
func Send(fd int, p []byte) (int, error) {
	return result(syscall.RawSyscall6(unix.SYS_SENDTO, uintptr(fd), uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)), unix.MSG_NOSIGNAL, 0, 0))
}

// Splice moves up to n bytes between a socket and a pipe.
func Splice(from, to, n int) (int, error) {
	return result(syscall.RawSyscall6(unix.SYS_SPLICE, uintptr(from), 0, uintptr(to), 0, uintptr(n), unix.SPLICE_F_NONBLOCK))
}

func result(n, _ uintptr, errno unix.Errno) (int, error) {
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}

// OpenPipe returns the two ends of a pipe of PipeSize bytes. It fails if the process may not splice.
func OpenPipe() (r, w int, err error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC|unix.O_NONBLOCK); err != nil {
		return 0, 0, err
	}
	_, err = unix.FcntlInt(uintptr(ends[0]), unix.F_SETPIPE_SZ, PipeSize)
	if err == nil {
		_, err = Splice(ends[0], ends[1], 0) // which does nothing, unless a seccomp filter denies it
	}
	if err != nil {
		Close(ends[0])
		Close(ends[1])
		return 0, 0, err
	}
	return ends[0], ends[1], nil
}

// SendFIN ends a socket's output.
func SendFIN(fd int) error {
	_, err := result(syscall.RawSyscall(unix.SYS_SHUTDOWN, uintptr(fd), unix.SHUT_WR, 0))
	return err
}

// Close releases a descriptor. Linux does so even when it reports an error.
func Close(fd int) {
	_, _, _ = syscall.RawSyscall(unix.SYS_CLOSE, uintptr(fd), 0, 0)
}

// ResetOnClose makes Close send a reset in place of a FIN.
func ResetOnClose(fd int) { setLinger(fd, unix.Linger{Onoff: 1}) }

func setLinger(fd int, linger unix.Linger) {
	_, _, _ = syscall.RawSyscall6(unix.SYS_SETSOCKOPT, uintptr(fd), unix.SOL_SOCKET, unix.SO_LINGER, uintptr(unsafe.Pointer(&linger)), unsafe.Sizeof(linger), 0)
}

// Unacknowledged returns how much of a socket's output the peer has yet to receive.
func Unacknowledged(fd int) int { return queueLength(fd, unix.SIOCOUTQ) }

// Unsent returns how much of a TCP socket's output has not left yet. For a Unix socket it is 0.
func Unsent(fd int) int { return queueLength(fd, unix.SIOCOUTQNSD) }

func queueLength(fd int, request uintptr) int {
	var n int32
	_, _, _ = syscall.RawSyscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(unsafe.Pointer(&n)))
	return int(n)
}

// TakeError returns a socket's pending error, if any, and clears it.
func TakeError(fd int) error {
	errno, size := int32(0), uint32(4)
	_, err := result(syscall.RawSyscall6(unix.SYS_GETSOCKOPT, uintptr(fd), unix.SOL_SOCKET, unix.SO_ERROR, uintptr(unsafe.Pointer(&errno)), uintptr(unsafe.Pointer(&size)), 0))
	if errno != 0 {
		return unix.Errno(errno)
	}
	return err
}

// InlineUrgentData keeps TCP's urgent byte in the stream, from which the kernel would drop it.
func InlineUrgentData(fd int) {
	setOption(fd, unix.SOL_SOCKET, unix.SO_OOBINLINE, 1)
}
