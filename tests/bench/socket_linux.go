package main

import (
	"cmp"
	"errors"
	"io"
	"net"
	"syscall"

	"golang.org/x/sys/unix"
)

// neverWritten only gives discard a length.
var neverWritten [mb]byte

// discard waits for input, and drops it without copying.
func discard(socket *net.TCPConn) (n int, err error) {
	raw, err := socket.SyscallConn()
	if err != nil {
		return 0, err
	}
	waitErr := raw.Read(func(fd uintptr) bool {
		n, _, err = unix.Recvfrom(int(fd), neverWritten[:], unix.MSG_TRUNC)
		return !errors.Is(err, unix.EAGAIN)
	})
	if err = cmp.Or(waitErr, err); err == nil && n == 0 {
		err = io.EOF
	}
	return n, err
}

// ethernetSegments is a dialer's Control. With loopback's segments of 64 KB, the kernel would hold megabytes for each
// stalled client, and run short.
func ethernetSegments(_, _ string, raw syscall.RawConn) (err error) {
	controlErr := raw.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_MAXSEG, 1460) })
	return cmp.Or(controlErr, err)
}
