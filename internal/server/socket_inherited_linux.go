package server

import (
	"fmt"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/caddy-ioloop/ioloop/internal/sockfd"
)

// inheritedFile returns a duplicate of the socket of an fd/ or fdgram/ address. The original stays open, for later configs and processes.
func inheritedFile(address Address) (*os.File, error) {
	fd, _ := strconv.Atoi(address.Host)
	isUDP, isListening := sockfd.Option(fd, unix.SO_PROTOCOL) == unix.IPPROTO_UDP, sockfd.Option(fd, unix.SO_ACCEPTCONN) != 0
	switch {
	case !sockfd.IsInherited(fd):
		return nil, fmt.Errorf("Caddy was not started with a descriptor %d; systemd numbers those of a socket unit from 3, in the order of its Listen lines", fd) //nolint:staticcheck // a proper name
	case isUDP && !address.endpoint.udp:
		return nil, fmt.Errorf("descriptor %d is a UDP socket; write fdgram/%[1]d", fd)
	case isListening && address.endpoint.udp:
		return nil, fmt.Errorf("descriptor %d is a socket for streams; write fd/%[1]d", fd)
	case !isUDP && (!isListening || sockfd.Option(fd, unix.SO_TYPE) != unix.SOCK_STREAM):
		return nil, fmt.Errorf("descriptor %d is neither a UDP socket nor one that listens for streams; in a socket unit, use ListenStream or ListenDatagram with Accept=no", fd)
	}
	duplicate, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("dup", err)
	}
	return os.NewFile(uintptr(duplicate), address.String()), nil
}
