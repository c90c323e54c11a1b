//go:build linux

package proxy_test

import (
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

// lastOpening returns a function that tells when a file in a directory was last opened.
func lastOpening(b *testing.B, dir string) func() time.Time {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	harness.Must(b, err)
	events := os.NewFile(uintptr(fd), "inotify")
	b.Cleanup(func() { events.Close() })
	_, err = unix.InotifyAddWatch(fd, dir, unix.IN_OPEN)
	harness.Must(b, err)
	var at atomic.Pointer[time.Time]
	go func() {
		for buffer := make([]byte, 4096); ; {
			if _, err := events.Read(buffer); err != nil {
				return
			}
			at.Store(new(time.Now()))
		}
	}()
	return func() time.Time { return *at.Load() }
}

// It reports the time from the file's being read until a new client sees the change, and the worst round trip of an open connection.
func BenchmarkOneChangedLineAmongTenThousand(b *testing.B) {
	var backups []byte
	for i := range 9999 {
		backups = fmt.Appendf(backups, "127.1.%d.%d:1 backup weight=%d\n", i/250, 1+i%250, 1+i%3)
	}
	letters := []string{"a", "b"}
	mains := []string{harness.Listen(b, harness.Greet("a")).Addr, harness.Listen(b, harness.Greet("b")).Addr}
	list := harness.WriteFile(b, "list", string(backups)+mains[0])
	server := harness.Serve(b, "proxy {\ndynamic file "+list+"\nlb_policy weighted_round_robin\n}")
	open := server.Dial()
	open.Expect("a")
	readAt := lastOpening(b, filepath.Dir(list))

	var inForce, worstTrip time.Duration
	turn := 0
	for b.Loop() {
		turn = 1 - turn
		harness.Must(b, os.WriteFile(list+".new", append(backups, mains[turn]...), 0o600))
		harness.Must(b, os.Rename(list+".new", list))
		for letterOf(server.Addr) != letters[turn] {
			for range 20 {
				began := time.Now()
				harness.Must(b, harness.Exchange(open, "x", "x"))
				worstTrip = max(worstTrip, time.Since(began))
			}
		}
		inForce += time.Since(readAt())
	}
	b.ReportMetric(inForce.Seconds()*1000/float64(b.N), "ms-from-read")
	b.ReportMetric(worstTrip.Seconds()*1000, "ms-worst-round-trip")
}
