package sys

import "golang.org/x/sys/unix"

// StopJoining has each read of a UDP socket yield one datagram again.
func StopJoining(fd int) { setOption(fd, unix.SOL_UDP, unix.UDP_GRO, 0) }
