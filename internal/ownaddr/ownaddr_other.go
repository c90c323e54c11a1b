//go:build !linux

// Package ownaddr asks the kernel whether an IP address is this machine's.
package ownaddr

import (
	"errors"
	"net/netip"
)

// Is needs Linux, as the loops do.
func Is(netip.Addr) (bool, error) { return false, errors.ErrUnsupported }
