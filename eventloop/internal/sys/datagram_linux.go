package sys

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// socketBufferSize holds about 10,000 small datagrams, where the default holds 250. It is a limit, and reserves nothing.
const socketBufferSize = 4 << 20

// ConnectUDP returns a socket that is connected to remote, from local if that is valid.
// With transparent, local need not be an address of this machine.
func ConnectUDP(remote, local netip.AddrPort, transparent bool) (int, error) {
	to, _ := encode(remote)
	fd, err := result(syscall.RawSyscall(unix.SYS_SOCKET, uintptr(to.Family), unix.SOCK_DGRAM|socketFlags, 0))
	if err != nil {
		return 0, os.NewSyscallError("socket", err)
	}
	// Without this the kernel keeps quiet about a host that is down, and tells only of a closed port.
	if to.Family == unix.AF_INET {
		setOption(fd, unix.IPPROTO_IP, unix.IP_RECVERR, 1)
	} else {
		setOption(fd, unix.IPPROTO_IPV6, unix.IPV6_RECVERR, 1)
	}
	if local.IsValid() {
		err = bindUDP(fd, local, transparent)
	}
	if err == nil {
		err = Reconnect(fd, remote)
	}
	if err != nil {
		Close(fd)
		return 0, err
	}
	return fd, nil
}

// Reconnect connects a UDP socket. One that has no port gets a random one.
func Reconnect(fd int, remote netip.AddrPort) error {
	to, size := encode(remote)
	_, err := result(syscall.RawSyscall(unix.SYS_CONNECT, uintptr(fd), uintptr(unsafe.Pointer(&to)), size))
	if errors.Is(err, unix.EAGAIN) { // no port is left
		err = unix.EADDRNOTAVAIL
	}
	return os.NewSyscallError("connect", err)
}

// Disconnect frees the port and the local address of a socket that got them by connecting.
func Disconnect(fd int) error {
	var unspecified address
	_, err := result(syscall.RawSyscall(unix.SYS_CONNECT, uintptr(fd), uintptr(unsafe.Pointer(&unspecified)), unsafe.Sizeof(unspecified)))
	return err
}

// NothingQueued reports whether a UDP socket has neither a datagram nor an error to read.
func NothingQueued(fd int) bool {
	polled := unix.PollFd{Fd: int32(fd), Events: unix.POLLIN}
	var noWait unix.Timespec
	n, err := result(syscall.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&polled)), 1, uintptr(unsafe.Pointer(&noWait)), 0, 0, 0))
	return n == 0 && err == nil
}

func bindUDP(fd int, local netip.AddrPort, transparent bool) error {
	if transparent {
		if err := makeTransparent(fd); err != nil {
			return err
		}
	}
	from, size := encode(local)
	_, err := result(syscall.RawSyscall(unix.SYS_BIND, uintptr(fd), uintptr(unsafe.Pointer(&from)), size))
	return os.NewSyscallError("bind", err)
}

// DiscardErrors empties the error queue of a socket from ConnectUDP, which would otherwise fill its receive buffer.
func DiscardErrors(fd int) {
	var messages [16]mmsghdr
	for {
		n, err := result(syscall.RawSyscall6(unix.SYS_RECVMMSG, uintptr(fd), uintptr(unsafe.Pointer(&messages)), uintptr(len(messages)), unix.MSG_ERRQUEUE|unix.MSG_DONTWAIT, 0, 0))
		if err != nil || n < len(messages) {
			return
		}
	}
}

// PrepareUDP readies a bound socket for a ReceiveBatch, and says how sends on it are addressed.
func PrepareUDP(fd int) (Addressing, error) {
	if protocol, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_PROTOCOL); protocol != unix.IPPROTO_UDP {
		return 0, errors.New("the socket is not a UDP socket")
	}
	TuneForBulk(fd)
	local := LocalAddr(fd).Addr()
	if !local.IsUnspecified() {
		return Bound, nil
	}
	// An IPv6 socket has IPv4 peers too, and only IP_PKTINFO says where to answer their broadcasts from.
	err := unix.SetsockoptInt(fd, unix.IPPROTO_IP, unix.IP_PKTINFO, 1)
	if local.Is6() {
		err = unix.SetsockoptInt(fd, unix.IPPROTO_IPV6, unix.IPV6_RECVPKTINFO, 1)
	}
	return Wildcard, os.NewSyscallError("setsockopt", err)
}

// TuneForBulk lets the kernel join a UDP socket's datagrams, and enlarges its buffers as far as is allowed.
func TuneForBulk(fd int) {
	setOption(fd, unix.SOL_UDP, unix.UDP_GRO, 1)
	growBuffer(fd, unix.SO_RCVBUF, unix.SO_RCVBUFFORCE)
	growBuffer(fd, unix.SO_SNDBUF, unix.SO_SNDBUFFORCE)
}

// StopJoining has each read of a UDP socket yield one datagram again.
func StopJoining(fd int) { setOption(fd, unix.SOL_UDP, unix.UDP_GRO, 0) }

// growBuffer goes past the system's limit if the process has CAP_NET_ADMIN.
func growBuffer(fd, option, forced int) {
	if size, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, option); size >= 2*socketBufferSize { // Linux reports it doubled
		return
	}
	if unix.SetsockoptInt(fd, unix.SOL_SOCKET, forced, socketBufferSize) != nil {
		_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, option, socketBufferSize)
	}
}

// CanSegment reports whether the kernel knows UDP_SEGMENT. One that does not would send joined datagrams as one.
func CanSegment(fd int) bool {
	_, err := unix.GetsockoptInt(fd, unix.SOL_UDP, unix.UDP_SEGMENT)
	return err == nil
}

// ReceiveDrops returns how many datagrams the kernel has ever dropped at a socket. It wraps around.
func ReceiveDrops(fd int) uint32 {
	var info [unix.SK_MEMINFO_VARS]uint32
	size := uint32(unsafe.Sizeof(info))
	_, _, _ = syscall.RawSyscall6(unix.SYS_GETSOCKOPT, uintptr(fd), unix.SOL_SOCKET, unix.SO_MEMINFO, uintptr(unsafe.Pointer(&info)), uintptr(unsafe.Pointer(&size)), 0)
	return info[unix.SK_MEMINFO_DROPS]
}

// EphemeralPorts returns how many ports the kernel chooses from. Reading it needs a descriptor, and never blocks.
func EphemeralPorts() (n int64, err error) {
	text, err := os.ReadFile("/proc/sys/net/ipv4/ip_local_port_range")
	if err != nil {
		return 0, err
	}
	var first, last int64
	_, err = fmt.Sscan(string(text), &first, &last)
	return last - first + 1, err
}
