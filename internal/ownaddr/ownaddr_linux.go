// Package ownaddr asks the kernel whether an IP address is this machine's.
package ownaddr

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"
)

type routeRequest struct {
	Header      unix.NlMsghdr
	Route       unix.RtMsg
	Destination unix.RtAttr // whose address follows
}

type routeAnswer struct {
	Header unix.NlMsghdr
	Route  unix.RtMsg // or, in an error, its number
}

// Is reports whether the kernel would now deliver a packet for ip to this machine, as `ip route get`
// does. The kernel answers while the question is being sent, so a loop may call it.
func Is(ip netip.Addr) (bool, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_ROUTE)
	if err != nil {
		return false, os.NewSyscallError("socket", err)
	}
	defer unix.Close(fd)
	if _, err := unix.Write(fd, encodeRequest(ip.Unmap())); err != nil {
		return false, os.NewSyscallError("write", err)
	}
	var received [1024]byte
	n, err := unix.Read(fd, received[:])
	if err != nil {
		return false, os.NewSyscallError("read", err)
	}
	var answer routeAnswer
	if _, err := binary.Decode(received[:n], binary.NativeEndian, &answer); err != nil {
		return false, err
	}
	if answer.Header.Type == unix.RTM_NEWROUTE {
		return answer.Route.Type == unix.RTN_LOCAL, nil
	}
	errno := unix.Errno(-int32(binary.NativeEndian.Uint32(received[unix.SizeofNlMsghdr:])))
	if errors.Is(errno, unix.ENETUNREACH) || errors.Is(errno, unix.EHOSTUNREACH) {
		return false, nil
	}
	return false, os.NewSyscallError("RTM_GETROUTE", errno)
}

func encodeRequest(ip netip.Addr) []byte {
	address, family := ip.AsSlice(), uint8(unix.AF_INET6)
	if ip.Is4() {
		family = unix.AF_INET
	}
	request := routeRequest{
		Header:      unix.NlMsghdr{Type: unix.RTM_GETROUTE, Flags: unix.NLM_F_REQUEST},
		Route:       unix.RtMsg{Family: family, Dst_len: uint8(ip.BitLen())},
		Destination: unix.RtAttr{Type: unix.RTA_DST, Len: uint16(unix.SizeofRtAttr + len(address))},
	}
	request.Header.Len = uint32(binary.Size(request) + len(address))
	encoded, _ := binary.Append(nil, binary.NativeEndian, request) // it has a fixed size
	return append(encoded, address...)
}
