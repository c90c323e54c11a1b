//go:build !linux

package upgrade

import "github.com/caddy-ioloop/ioloop/internal/root"

func newSystem() system             { return nil }
func newService(*root.Root) service { return nil }
