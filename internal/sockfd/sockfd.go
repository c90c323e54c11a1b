// Package sockfd goes between package net's sockets and their descriptors.
package sockfd

import (
	"cmp"
	"net"
	"os"
	"syscall"
)

// Raw makes a syscall.Conn of what a net.ListenConfig's Control is given.
type Raw struct{ syscall.RawConn }

// SyscallConn implements syscall.Conn.
func (r Raw) SyscallConn() (syscall.RawConn, error) { return r.RawConn, nil }

// With calls f with a socket's descriptor, which stays open meanwhile.
func With(socket syscall.Conn, f func(fd int) error) error {
	raw, err := socket.SyscallConn()
	if err != nil {
		return err
	}
	unusable := raw.Control(func(fd uintptr) { err = f(int(fd)) })
	return cmp.Or(unusable, err)
}

// Of returns a socket's own descriptor, for a caller who keeps the socket open.
func Of(socket syscall.Conn) (descriptor int, err error) {
	err = With(socket, func(fd int) error {
		descriptor = fd
		return nil
	})
	return descriptor, err
}

// Listener turns a file into a listener, and closes the file.
func Listener(file *os.File) (net.Listener, error) {
	defer file.Close()
	return net.FileListener(file)
}
