package main

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// descriptorsNeeded covers both ends of 9,000 proxied connections.
const descriptorsNeeded = 20000

// cores are those that we may use. The load has the first, and subjects count back from the last.
var cores []string

// claimMachine pins this process, which is the load, and raises the descriptor limit for it and its children.
func claimMachine() error {
	var allowed unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		return err
	}
	for core := 0; len(cores) < allowed.Count(); core++ {
		if allowed.IsSet(core) {
			cores = append(cores, strconv.Itoa(core))
		}
	}
	if len(cores) < 2 {
		return fmt.Errorf("only core %s is available; the load and the subject need one each", cores[0])
	}
	runtime.GOMAXPROCS(1)
	if out, err := exec.Command("taskset", "-apc", cores[0], strconv.Itoa(os.Getpid())).CombinedOutput(); err != nil {
		return fmt.Errorf("taskset (from util-linux): %w: %s", err, out)
	}

	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		return err
	}
	if limit.Cur = limit.Max; limit.Max < descriptorsNeeded {
		return fmt.Errorf("the limit on open files is %d; raise it to %d", limit.Max, descriptorsNeeded)
	}
	return syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit)
}

// pinnedCommand runs on the subject's cores, as the leader of a process group that ends when we do.
func pinnedCommand(twoCores bool, args []string) *exec.Cmd {
	given := cores[len(cores)-1]
	if twoCores {
		given += "," + cores[len(cores)-2]
	}
	cmd := exec.Command("taskset", append([]string{"-c", given}, args...)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGTERM}
	return cmd
}

// A processGroup is a subject and its workers, known by the leader's id.
type processGroup int

func (g processGroup) kill() { _ = unix.Kill(-int(g), unix.SIGKILL) }

// cpuMicroseconds is the user and system time of every thread, living or dead, from the scheduler's nanosecond clock.
func (g processGroup) cpuMicroseconds() (float64, error) {
	return g.sum(func(pid int) (float64, error) {
		const schedulerClock = 2 // the id is built as in clock_getcpuclockid(3)
		var used unix.Timespec
		err := unix.ClockGettime(int32(^pid<<3|schedulerClock), &used)
		return microseconds(time.Duration(used.Nano())), err
	})
}

// residentBytes comes from a walk of the page tables, as the counters in statm are approximate.
func (g processGroup) residentBytes() (float64, error) {
	return g.sum(func(pid int) (float64, error) {
		rollup, err := os.ReadFile(fmt.Sprintf("/proc/%d/smaps_rollup", pid))
		if err != nil {
			return 0, err
		}
		var size float64
		_, rest, _ := strings.Cut(string(rollup), "\nRss:")
		_, err = fmt.Sscan(rest, &size)
		return size * kb, err
	})
}

func (g processGroup) descriptors() (float64, error) {
	return g.sum(func(pid int) (float64, error) {
		open, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
		return float64(len(open)), err
	})
}

func (g processGroup) sum(read func(pid int) (float64, error)) (float64, error) {
	entries, err := os.ReadDir("/proc")
	if err != nil {
		return 0, err
	}
	var total float64
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		if leader, _ := unix.Getpgid(pid); leader != int(g) {
			continue
		}
		value, err := read(pid)
		if err != nil {
			return 0, err
		}
		total += value
	}
	return total, nil
}
