//go:build !linux

package sys

func StopJoining(int) {}
