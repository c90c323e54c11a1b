package sys

import (
	"encoding/binary"
	"math"
	"net/netip"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// ipHeader is SKF_NET_OFF, from which a filter's offsets are in the IP header. Smaller ones are in the UDP header.
	ipHeader = 1<<32 - 0x100000

	// perSender is the most instructions that one sender takes.
	perSender = 14
)

// signature begins each filter of ours, and has no effect.
var signature = unix.SockFilter{Code: unix.BPF_LD | unix.BPF_IMM, K: 0x696f6c70}

// BlockSenders has the kernel drop these senders' datagrams before they take room in a UDP socket's buffer. Port 0
// stands for all ports. It replaces the last call's senders, and does nothing to a socket that has somebody else's filter.
func BlockSenders(fd int, senders []netip.AddrPort) {
	if ours, none := hasOurFilter(fd); !ours && !none {
		return
	}
	filter := append(make([]unix.SockFilter, 0, len(senders)*perSender+2), signature)
	for _, sender := range senders {
		filter = appendBlock(filter, sender)
	}
	filter = append(filter, unix.SockFilter{Code: unix.BPF_RET, K: math.MaxUint32})
	_ = unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]})
}

// UnblockSenders undoes BlockSenders, also that of a process that had the socket before.
func UnblockSenders(fd int) {
	if ours, _ := hasOurFilter(fd); ours {
		setOption(fd, unix.SOL_SOCKET, unix.SO_DETACH_FILTER, 0)
	}
}

func hasOurFilter(fd int) (ours, none bool) {
	var filter [MaxBlockedSenders*perSender + 2]unix.SockFilter
	length := uint32(len(filter)) // this option counts instructions, not bytes
	_, _, errno := unix.RawSyscall6(unix.SYS_GETSOCKOPT, uintptr(fd), unix.SOL_SOCKET, unix.SO_GET_FILTER, uintptr(unsafe.Pointer(&filter)), uintptr(unsafe.Pointer(&length)), 0)
	return errno == 0 && filter[0] == signature, errno == 0 && length == 0
}

// appendBlock adds instructions that drop a sender's datagram, and for any other go on to what follows them.
func appendBlock(filter []unix.SockFilter, sender netip.AddrPort) []unix.SockFilter {
	const load, ifEqual = unix.BPF_LD | unix.BPF_ABS, unix.BPF_JMP | unix.BPF_JEQ
	version, source := uint32(6), uint32(ipHeader+8)
	if sender.Addr().Is4() {
		version, source = 4, ipHeader+12
	}
	start := len(filter)
	filter = append(filter, unix.SockFilter{Code: load | unix.BPF_B, K: ipHeader},
		unix.SockFilter{Code: unix.BPF_ALU | unix.BPF_RSH, K: 4}, unix.SockFilter{Code: ifEqual, K: version})
	for ip := sender.Addr().AsSlice(); len(ip) > 0; ip, source = ip[4:], source+4 {
		filter = append(filter, unix.SockFilter{Code: load | unix.BPF_W, K: source}, unix.SockFilter{Code: ifEqual, K: binary.BigEndian.Uint32(ip)})
	}
	if sender.Port() != 0 {
		filter = append(filter, unix.SockFilter{Code: load | unix.BPF_H}, unix.SockFilter{Code: ifEqual, K: uint32(sender.Port())})
	}
	filter = append(filter, unix.SockFilter{Code: unix.BPF_RET})
	for i := start; i < len(filter); i++ {
		if filter[i].Code == ifEqual {
			filter[i].Jf = uint8(len(filter) - i - 1)
		}
	}
	return filter
}
