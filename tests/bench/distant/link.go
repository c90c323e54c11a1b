//go:build linux

package main

import (
	"bytes"
	"fmt"
	"log"
	"os"
	"os/exec"
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

// The two ends of the link, each in a network namespace of its own.
const nearIP, farIP = "192.0.2.1", "192.0.2.2"

// joinFarNetwork makes a second network namespace, calls listen in it, and links it to ours.
func joinFarNetwork(roundTrip time.Duration, listen func() error) error {
	near, err := openTUN(nearIP, farIP)
	if err != nil {
		return err
	}
	var far *os.File
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // and never unlocked, so that the thread ends with this goroutine
		err := unix.Unshare(unix.CLONE_NEWNET)
		if err == nil {
			far, err = openTUN(farIP, nearIP)
		}
		if err == nil {
			err = listen()
		}
		done <- err
	}()
	if err := <-done; err != nil {
		return err
	}
	go carry(near, far, roundTrip/2)
	go carry(far, near, roundTrip/2)
	return nil
}

// openTUN gives the calling thread's network a device whose packets come to the file.
func openTUN(own, peer string) (*os.File, error) {
	fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("/dev/net/tun: %w", err)
	}
	request, err := unix.NewIfreq("link0")
	if err != nil {
		return nil, err
	}
	request.SetUint16(unix.IFF_TUN | unix.IFF_NO_PI)
	if err := unix.IoctlIfreq(fd, unix.TUNSETIFF, request); err != nil {
		return nil, fmt.Errorf("making a TUN device: %w", err)
	}
	for _, args := range [][]string{{"link", "set", "lo", "up"}, {"address", "add", own, "peer", peer, "dev", "link0"}, {"link", "set", "link0", "up"}} {
		if output, err := exec.Command("ip", args...).CombinedOutput(); err != nil {
			return nil, fmt.Errorf("ip (from iproute2): %w: %s", err, output)
		}
	}
	return os.NewFile(uintptr(fd), "tun"), nil
}

// carry copies packets one way, in order, each after the delay.
func carry(from, to *os.File, delay time.Duration) {
	type packet struct {
		data []byte
		due  time.Time
	}
	onTheWay := make(chan packet, 4096)
	go func() {
		for p := range onTheWay {
			for left := time.Until(p.due); left > 0; left = time.Until(p.due) {
				_ = unix.Nanosleep(new(unix.NsecToTimespec(int64(left))), nil) // Go's own timers may be a millisecond late
			}
			if _, err := to.Write(p.data); err != nil {
				log.Fatal("the link: ", err)
			}
		}
	}()
	buffer := make([]byte, 64<<10)
	for {
		n, err := from.Read(buffer)
		if err != nil {
			log.Fatal("the link: ", err)
		}
		onTheWay <- packet{bytes.Clone(buffer[:n]), time.Now().Add(delay)}
	}
}
