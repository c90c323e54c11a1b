//go:build !linux

package sharedport

import (
	"errors"
	"net"
	"syscall"
)

func joinGroup(syscall.Conn, *net.TCPAddr) (*keptSocket, error) { return nil, errors.ErrUnsupported }
func steerToFirst(syscall.Conn) error                           { return errors.ErrUnsupported }
func stopSteering(syscall.Conn) error                           { return errors.ErrUnsupported }
