package handover

import (
	"errors"
	"net"
	"os"

	"golang.org/x/sys/unix"
)

func sendDescriptors(conn *net.UnixConn, descriptors []int) error {
	_, _, err := conn.WriteMsgUnix([]byte{0}, unix.UnixRights(descriptors...), nil)
	return err
}

// receiveDescriptors returns fewer than were sent if the process has no room for them.
func receiveDescriptors(conn *net.UnixConn) ([]int, error) {
	control := make([]byte, unix.CmsgSpace(4*maxRights))
	_, size, _, _, err := conn.ReadMsgUnix(make([]byte, 1), control)
	if err != nil {
		return nil, err
	}
	messages, err := unix.ParseSocketControlMessage(control[:size])
	if len(messages) == 0 {
		return nil, err
	}
	return unix.ParseUnixRights(&messages[0])
}

// CloseAll closes descriptors that a request has brought.
func CloseAll(descriptors []int) {
	for _, fd := range descriptors {
		_ = unix.Close(fd)
	}
}

// Pair returns the descriptors of the two ends of a new link.
func Pair() ([2]int, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	return pair, os.NewSyscallError("socketpair", err)
}

// Conn turns one end of a link into a connection. It closes the descriptor.
func Conn(fd int) (*net.UnixConn, error) {
	file := os.NewFile(uintptr(fd), "link")
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, err
	}
	unixConn, ok := conn.(*net.UnixConn)
	if !ok {
		return nil, errors.Join(errors.New("it is not a Unix socket"), conn.Close())
	}
	return unixConn, nil
}
