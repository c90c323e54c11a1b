package sys

import (
	"errors"
	"net/netip"

	"golang.org/x/sys/unix"
)

// OpenSender returns a second socket on the address of a UDP socket that has SO_REUSEPORT, with the default options for
// sending. It has left the group, but some datagrams may have come just before that.
func OpenSender(beside int) (int, error) {
	own, err := unix.Getsockname(beside)
	if err != nil {
		return 0, err
	}
	family := unix.AF_INET
	if _, ok := own.(*unix.SockaddrInet6); ok {
		family = unix.AF_INET6
	}
	fd, err := unix.Socket(family, unix.SOCK_DGRAM|socketFlags, 0)
	if err != nil {
		return 0, err
	}
	setOption(fd, unix.SOL_SOCKET, unix.SO_REUSEPORT, 1)
	for _, option := range [...][2]int{
		{unix.IPPROTO_IPV6, unix.IPV6_V6ONLY},
		{unix.IPPROTO_IPV6, unix.IPV6_RECVPKTINFO},
		{unix.IPPROTO_IP, unix.IP_PKTINFO},
		{unix.IPPROTO_IP, unix.IP_TOS},
		{unix.SOL_SOCKET, unix.SO_MARK},
		{unix.SOL_SOCKET, unix.SO_BINDTOIFINDEX},
	} {
		if value, err := unix.GetsockoptInt(beside, option[0], option[1]); err == nil {
			_ = unix.SetsockoptInt(fd, option[0], option[1], value)
		}
	}
	growBuffer(fd, unix.SO_SNDBUF, unix.SO_SNDBUFFORCE)
	err = unix.Bind(fd, own)
	if err == nil {
		err = LeaveGroup(fd)
	}
	if err != nil {
		Close(fd)
		return 0, err
	}
	return fd, nil
}

// LeaveGroup connects a bound UDP socket to itself, so that the kernel gives it no more datagrams.
func LeaveGroup(fd int) error {
	own, err := unix.Getsockname(fd)
	if err != nil {
		return err
	}
	err = unix.Connect(fd, own)
	if errors.Is(err, unix.EADDRNOTAVAIL) || errors.Is(err, unix.ENETUNREACH) { // the wildcard means ::1, which a machine may lack
		return Reconnect(fd, netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), LocalAddr(fd).Port()))
	}
	return err
}
