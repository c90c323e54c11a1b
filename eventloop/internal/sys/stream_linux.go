package sys

import (
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// ReceiveUnix is Receive for a Unix socket, where a read stops short after bytes that came with descriptors.
// It reports whether that happened. The kernel closes those descriptors.
func ReceiveUnix(fd int, p []byte) (n int, stopped bool, err error) {
	vector := unix.Iovec{Base: unsafe.SliceData(p)}
	vector.SetLen(len(p))
	message := unix.Msghdr{Iov: &vector, Iovlen: 1}
	n, err = result(syscall.RawSyscall(unix.SYS_RECVMSG, uintptr(fd), uintptr(unsafe.Pointer(&message)), 0))
	return n, message.Flags&unix.MSG_CTRUNC != 0, err
}

// AtUrgentByte reports whether the next byte of a socket's input was sent as urgent.
func AtUrgentByte(fd int) bool { return queueLength(fd, unix.SIOCATMARK) != 0 }

// SendUrgent writes one byte as TCP's urgent data.
func SendUrgent(fd int, b byte) (int, error) {
	return result(syscall.RawSyscall6(unix.SYS_SENDTO, uintptr(fd), uintptr(unsafe.Pointer(&b)), 1, unix.MSG_NOSIGNAL|unix.MSG_OOB, 0, 0))
}

// SendRoom returns about how many more bytes a socket will take, and whether the kernel would say.
func SendRoom(fd int) (int, bool) {
	var info [unix.SK_MEMINFO_VARS]uint32
	size := uint32(unsafe.Sizeof(info))
	_, _, errno := syscall.RawSyscall6(unix.SYS_GETSOCKOPT, uintptr(fd), unix.SOL_SOCKET, unix.SO_MEMINFO, uintptr(unsafe.Pointer(&info)), uintptr(unsafe.Pointer(&size)), 0)
	free := int(info[unix.SK_MEMINFO_SNDBUF]) - int(max(info[unix.SK_MEMINFO_WMEM_QUEUED], info[unix.SK_MEMINFO_WMEM_ALLOC]))
	return free - free/16, errno == 0 // the kernel's own overhead counts too
}

// FINOnClose undoes ResetOnClose.
func FINOnClose(fd int) { setLinger(fd, unix.Linger{}) }

// CanStillSend reports whether fd is a TCP connection whose output has not been ended.
func CanStillSend(fd int) bool {
	info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
	return err == nil && (info.State == unix.BPF_TCP_ESTABLISHED || info.State == unix.BPF_TCP_CLOSE_WAIT)
}
