package process

import (
	"cmp"
	"context"
	"errors"
	"io"
	"iter"
	"net"
	"os"
	"runtime"
	"strings"
	"syscall"
	"unsafe"

	"github.com/caddyserver/caddy/v2"
	"go.uber.org/zap"
	"golang.org/x/sys/unix"
)

// This file passes on Caddy's own Unix sockets: those of the sites and of the admin endpoint.

// boundName is what the kernel calls the socket of a Unix address.
func (a Address) boundName() string {
	name, _, _ := strings.Cut(a.Host, "|")
	return name
}

// listenersOf yields this process's descriptors for those Unix addresses. An address may have several, of one socket.
func listenersOf(addresses []Address) iter.Seq2[Address, int] {
	byName := map[any]Address{}
	for _, address := range addresses {
		byName[address.boundName()] = address
	}
	return func(yield func(Address, int) bool) {
		for fd := range eachDescriptor {
			if socketOption(fd, unix.SO_ACCEPTCONN) == 0 || isInherited(fd) {
				continue
			}
			if address, ok := byName[portOrPath(fd)]; ok && !yield(address, fd) {
				return
			}
		}
	}
}

// lendToCaddy enters a socket in Caddy's table of open Unix sockets, so that a config gets a copy of it and binds none. It closes file.
//
// The only way into that table is Listen, which first removes the socket's file and then binds, and clients would be refused
// in between. So it runs on a thread of its own, on which the kernel skips those two calls.
func lendToCaddy(address caddy.NetworkAddress, file *os.File) (lent io.Closer, err error) {
	defer file.Close()
	config := net.ListenConfig{Control: func(_, _ string, fresh syscall.RawConn) error {
		return withDescriptor(file, func(handed int) error {
			return withDescriptor(rawSocket{fresh}, func(fd int) error { return unix.Dup3(handed, fd, unix.O_CLOEXEC) })
		})
	}}
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread() // and never unlocked, so the thread ends with the goroutine
		if err = skipOnThisThread(unix.SYS_UNLINKAT, unix.SYS_BIND); err != nil {
			return
		}
		var opened any
		opened, err = address.Listen(context.Background(), 0, config)
		lent, _ = opened.(io.Closer)
	}()
	<-done
	return lent, err
}

// skipOnThisThread installs a seccomp filter by which those system calls do nothing and succeed.
func skipOnThisThread(calls ...uint32) error {
	filter := []unix.SockFilter{{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}} // the call's number
	for _, call := range calls {
		filter = append(filter,
			unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: call, Jf: 1},
			unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO}) // with the error number 0
	}
	filter = append(filter, unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW})
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return os.NewSyscallError("prctl", err)
	}
	program := &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if _, _, errno := unix.Syscall(unix.SYS_PRCTL, unix.PR_SET_SECCOMP, unix.SECCOMP_MODE_FILTER, uintptr(unsafe.Pointer(program))); errno != 0 {
		return os.NewSyscallError("seccomp", errno)
	}
	return nil
}

// lendUnixSockets returns copies that keep Caddy from removing the files. Close them once this process is in charge.
func (h *handover) lendUnixSockets(files []*os.File) (copies []io.Closer) {
	for _, s := range h.Unix {
		lent, err := lendToCaddy(caddy.NetworkAddress{Network: "unix", Host: s.Host}, files[s.Descriptor])
		if err != nil {
			logger.Warn("cannot take over a Unix socket, so it is bound again", zap.String("socket", s.Host), zap.Error(err))
			continue
		}
		copies = append(copies, lent)
	}
	return copies
}

// stopAcceptingOn leaves the clients of Caddy's Unix sockets to the next process, while their HTTP servers go on with those
// that they have. Caddy cannot do that, so each descriptor is replaced with a socket to which nobody can connect.
func stopAcceptingOn(addresses []Address) error {
	idle, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return os.NewSyscallError("socket", err)
	}
	defer unix.Close(idle)
	// The kernel chooses an abstract name for it, and refuses the clients of a socket that is shut down.
	if err := cmp.Or(unix.Bind(idle, &unix.SockaddrUnix{}), unix.Shutdown(idle, unix.SHUT_RD), unix.Listen(idle, 0)); err != nil {
		return err
	}
	for _, fd := range listenersOf(addresses) {
		err = errors.Join(err, unix.Dup3(idle, fd, unix.O_CLOEXEC))
	}
	return err
}
