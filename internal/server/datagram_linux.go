package server

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// wantPacketInfo comes before the bind: of a datagram that is queued without it, Linux cannot say whether it was a broadcast.
func wantPacketInfo(_, _ string, raw syscall.RawConn) error {
	return raw.Control(func(fd uintptr) {
		_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_IP, unix.IP_PKTINFO, 1) // eventloop sets it again, and reports a failure
	})
}

// growDescriptorTable makes room for n. Each time that Linux doubles the table of a process with threads, it waits for some milliseconds.
func growDescriptorTable(n int) {
	if fd, err := unix.FcntlInt(uintptr(unix.Stderr), unix.F_DUPFD_CLOEXEC, n); err == nil {
		_ = unix.Close(fd)
	}
}
