package process

import (
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// Caddy gives no way to reach the sockets of its apps, so a process that retires looks through its own descriptors.

func eachDescriptor(yield func(fd int) bool) {
	entries, _ := os.ReadDir("/proc/self/fd")
	for _, entry := range entries {
		if fd, err := strconv.Atoi(entry.Name()); err == nil && !yield(fd) {
			return
		}
	}
}

// socketOption is zero for what is not a socket.
func socketOption(fd, option int) int {
	value, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, option)
	return value
}

// An addressSet holds ports and the paths of Unix sockets.
type addressSet map[any]bool

func portOrPath(fd int) any {
	switch address, _ := unix.Getsockname(fd); address := address.(type) {
	case *unix.SockaddrInet4:
		return address.Port
	case *unix.SockaddrInet6:
		return address.Port
	case *unix.SockaddrUnix:
		return address.Name
	}
	return nil
}

func listeningAddresses() addressSet {
	found := addressSet{}
	for fd := range eachDescriptor {
		if socketOption(fd, unix.SO_ACCEPTCONN) != 0 {
			found[portOrPath(fd)] = true
		}
	}
	return found
}

// hasClientOf reports whether a connection that was accepted on one of those addresses is open.
func hasClientOf(listeners addressSet) bool {
	for fd := range eachDescriptor {
		if socketOption(fd, unix.SO_TYPE) == unix.SOCK_STREAM && socketOption(fd, unix.SO_ACCEPTCONN) == 0 && listeners[portOrPath(fd)] {
			return true
		}
	}
	return false
}

// leaveUDPGroups is for HTTP/3, whose socket stays open until its last connection ends, and would go on taking its share
// of the port's clients from the new process. The kernel passes over a socket that is connected, here to itself.
func leaveUDPGroups(sharedWithNext map[uint64]bool) {
	for fd := range eachDescriptor {
		if socketOption(fd, unix.SO_PROTOCOL) != unix.IPPROTO_UDP {
			continue
		}
		held, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0) // or its number might be reused meanwhile
		if err != nil {
			continue
		}
		if isInUDPGroup(held) && !sharedWithNext[inodeOf(held)] {
			own, _ := unix.Getsockname(held)
			_ = unix.Connect(held, own)
		}
		_ = unix.Close(held)
	}
}

func isInUDPGroup(fd int) bool {
	return socketOption(fd, unix.SO_PROTOCOL) == unix.IPPROTO_UDP && socketOption(fd, unix.SO_REUSEPORT) != 0
}

func inodeOf(fd int) uint64 {
	var status unix.Stat_t
	_ = unix.Fstat(fd, &status)
	return status.Ino
}

// isInherited reports whether the process was started with a descriptor. All that Go opens are closed on exec.
func isInherited(fd int) bool {
	flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
	return err == nil && flags&unix.FD_CLOEXEC == 0
}

// inodesOfNext returns the inodes of what a child gets: those descriptors, and all that this process inherited.
func inodesOfNext(handed []int) map[uint64]bool {
	inodes := map[uint64]bool{}
	for fd := range eachDescriptor {
		if isInherited(fd) {
			inodes[inodeOf(fd)] = true
		}
	}
	for _, fd := range handed {
		inodes[inodeOf(fd)] = true
	}
	return inodes
}
