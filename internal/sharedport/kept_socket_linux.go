package sharedport

import (
	"context"
	"errors"
	"net"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/caddy-ioloop/ioloop/internal/sockfd"
)

// joinGroup returns nil for a socket that has no SO_REUSEPORT group. Such a one was inherited, and Caddy keeps it.
func joinGroup(socket syscall.Conn, address *net.TCPAddr) (kept *keptSocket, err error) {
	err = sockfd.With(socket, func(fd int) error {
		if shared, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEPORT); shared == 0 {
			return nil
		}
		duplicate, err := duplicateListener(fd)
		if err != nil {
			return err
		}
		control, err := listenBeside(fd, address)
		if err != nil {
			return errors.Join(err, duplicate.Close())
		}
		kept = &keptSocket{duplicate, control.(*net.TCPListener)}
		return nil
	})
	return kept, err
}

func duplicateListener(fd int) (net.Listener, error) {
	duplicate, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return sockfd.Listener(os.NewFile(uintptr(duplicate), "listener"))
}

// listenBeside opens a plain TCP socket in the group of fd, which must have the same families.
func listenBeside(fd int, address *net.TCPAddr) (net.Listener, error) {
	network := "tcp"
	if only6, notIPv6 := unix.GetsockoptInt(fd, unix.IPPROTO_IPV6, unix.IPV6_V6ONLY); notIPv6 != nil {
		network = "tcp4"
	} else if only6 != 0 {
		network = "tcp6"
	}
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) error {
		return setOption(sockfd.Raw{RawConn: raw}, unix.SO_REUSEPORT)
	}}
	config.SetMultipathTCP(false)
	return config.Listen(context.Background(), network, address.String())
}

func steerToFirst(control syscall.Conn) error {
	returnZero := unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K}
	return sockfd.With(control, func(fd int) error {
		return unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_REUSEPORT_CBPF, &unix.SockFprog{Len: 1, Filter: &returnZero})
	})
}

func stopSteering(control syscall.Conn) error {
	return setOption(control, unix.SO_DETACH_REUSEPORT_BPF)
}

func setOption(socket syscall.Conn, option int) error {
	return sockfd.With(socket, func(fd int) error { return unix.SetsockoptInt(fd, unix.SOL_SOCKET, option, 1) })
}
