package main

import (
	"cmp"
	"encoding/binary"
	"net"
	"unsafe"

	"golang.org/x/sys/unix"
)

// receiveJoined lets one read return several datagrams.
func receiveJoined(socket *net.UDPConn) (err error) {
	raw, err := socket.SyscallConn()
	if err != nil {
		return err
	}
	controlErr := raw.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.SOL_UDP, unix.UDP_GRO, 1) })
	return cmp.Or(controlErr, err)
}

// joinedSize returns the size of each datagram of such a read, or 0 if it has just one.
func joinedSize(control []byte) int {
	if len(control) == 0 {
		return 0
	}
	return int(binary.NativeEndian.Uint32(control[unix.CmsgLen(0):]))
}

// segmentControl has the kernel cut a write into datagrams of the given size, unless that is 0.
func segmentControl(size int) []byte {
	if size == 0 {
		return nil
	}
	control := make([]byte, unix.CmsgSpace(2))
	header := (*unix.Cmsghdr)(unsafe.Pointer(&control[0]))
	header.Level, header.Type = unix.SOL_UDP, unix.UDP_SEGMENT
	header.SetLen(unix.CmsgLen(2))
	binary.NativeEndian.PutUint16(control[unix.CmsgLen(0):], uint16(size))
	return control
}
