//go:build linux

package eventloop_test

import (
	"errors"
	"runtime"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/looptest"
)

// denySplice makes splice fail with errno on the calling thread, as a container's seccomp profile can.
func denySplice(errno unix.Errno) error {
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}, // the call's number
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.SYS_SPLICE, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(errno)},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	if _, _, failure := unix.Syscall(unix.SYS_PRCTL, unix.PR_SET_SECCOMP, unix.SECCOMP_MODE_FILTER, uintptr(unsafe.Pointer(&program))); failure != 0 {
		return failure
	}
	if _, err := unix.Splice(-1, nil, -1, nil, 1, 0); !errors.Is(err, errno) {
		return errors.Join(errors.New("the filter has no effect"), err)
	}
	return nil
}

func TestBulkDataIsCopiedWhereSpliceIsDenied(t *testing.T) {
	for _, errno := range []unix.Errno{unix.EPERM, unix.ENOSYS} {
		loop := looptest.Start(t)
		succeed(t, looptest.Get(t, loop, func() error {
			runtime.LockOSThread() // for good, so that the thread and its filter end with the loop
			return denySplice(errno)
		}))
		client, upstream := relayOn(t, loop, overTCP, overTCP)
		upstream.sendAndEnd(noise()[:2<<20])
		client.expect(noise()[:2<<20])
		client.expectEnd()
		client.sendAndEnd(nil)
		client.expectCause(eventloop.CauseDone)
	}
}
