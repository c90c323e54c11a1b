//go:build !linux

package handover

import (
	"errors"
	"net"
)

func sendDescriptors(*net.UnixConn, []int) error      { return errors.ErrUnsupported }
func receiveDescriptors(*net.UnixConn) ([]int, error) { return nil, errors.ErrUnsupported }

// CloseAll needs Linux.
func CloseAll([]int) {}

// Pair needs Linux.
func Pair() ([2]int, error) { return [2]int{}, errors.ErrUnsupported }

// Conn needs Linux.
func Conn(int) (*net.UnixConn, error) { return nil, errors.ErrUnsupported }
