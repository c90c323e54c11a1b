//go:build !linux

package server

import "syscall"

func wantPacketInfo(_, _ string, _ syscall.RawConn) error { return nil }

func growDescriptorTable(int) {}
