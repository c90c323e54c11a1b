//go:build !linux

package main

import (
	"errors"
	"net"
	"os/exec"
	"syscall"
)

var errNotLinux = errors.New("the benchmark runs only on Linux")

type processGroup int

func claimMachine() error                                   { return errNotLinux }
func pinnedCommand(bool, []string) *exec.Cmd                { return nil }
func (processGroup) kill()                                  {}
func (processGroup) cpuMicroseconds() (float64, error)      { return 0, errNotLinux }
func (processGroup) residentBytes() (float64, error)        { return 0, errNotLinux }
func discard(*net.TCPConn) (int, error)                     { return 0, errNotLinux }
func ethernetSegments(_, _ string, _ syscall.RawConn) error { return errNotLinux }
func (processGroup) descriptors() (float64, error)          { return 0, errNotLinux }
func receiveJoined(*net.UDPConn) error                      { return errNotLinux }
func joinedSize([]byte) int                                 { return 0 }
func segmentControl(int) []byte                             { return nil }
