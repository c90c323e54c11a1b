package sockfd

import "golang.org/x/sys/unix"

// Option returns a socket option, or zero for what is not a socket.
func Option(fd, option int) int {
	value, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, option)
	return value
}

// IsInherited reports whether the process was started with a descriptor. All that Go opens are closed on exec.
func IsInherited(fd int) bool {
	flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
	return err == nil && flags&unix.FD_CLOEXEC == 0
}
