//go:build !linux

package page

import (
	"net"

	"github.com/caddy-ioloop/ioloop/internal/loophost"
)

func peerPID(net.Conn) int { return loophost.AnyProcess }
