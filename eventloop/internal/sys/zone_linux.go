package sys

import (
	"math"
	"strconv"

	"golang.org/x/sys/unix"
)

// noInterface is a number that none has, so the kernel says that the address is out of reach.
const noInterface = math.MaxInt32

// zoneIndex returns the number of the interface that an IPv6 zone names. It asks each time, since an interface
// that is made again has a new number. Package net would list them all, under a lock of the kernel's.
func zoneIndex(zone string) uint32 {
	if index, err := strconv.ParseUint(zone, 10, 32); err == nil {
		return uint32(index)
	}
	request, err := unix.NewIfreq(zone)
	if err != nil {
		return noInterface
	}
	fd, err := unix.Socket(unix.AF_INET6, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return noInterface
	}
	defer Close(fd)
	if err := unix.IoctlIfreq(fd, unix.SIOCGIFINDEX, request); err != nil {
		return noInterface
	}
	return request.Uint32()
}
