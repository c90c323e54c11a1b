package page

import (
	"net"
	"syscall"

	"github.com/caddy-ioloop/ioloop/internal/loophost"
	"github.com/caddy-ioloop/ioloop/internal/sockfd"
)

// peerPID returns the process that has connected to a Unix socket.
func peerPID(conn net.Conn) int {
	pid := loophost.AnyProcess
	if socket, ok := conn.(syscall.Conn); ok {
		_ = sockfd.With(socket, func(fd int) error { // after an error, it is not known
			peer, err := syscall.GetsockoptUcred(fd, syscall.SOL_SOCKET, syscall.SO_PEERCRED)
			if err == nil {
				pid = int(peer.Pid)
			}
			return err
		})
	}
	return pid
}
