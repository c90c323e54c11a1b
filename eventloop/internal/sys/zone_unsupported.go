//go:build !linux

package sys

func zoneIndex(string) uint32 { return 0 }
