//go:build linux

package limits_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

// megabytes reads a field of a process's status, such as VmRSS.
func megabytes(b *testing.B, pid int, field string) float64 {
	_, rest, _ := strings.Cut(harness.ReadFile(b, fmt.Sprintf("/proc/%d/status", pid)), field+":")
	var kibibytes float64
	_, err := fmt.Sscan(rest, &kibibytes)
	harness.Must(b, err)
	return kibibytes * 1024 / 1e6
}

// BenchmarkMillionBans reports the whole process's memory with a million bans, and how long commands take. Run it with -benchtime 1x.
func BenchmarkMillionBans(b *testing.B) {
	const settle = 4 * time.Second
	var ranges strings.Builder
	for i := range 1_000_000 {
		fmt.Fprintf(&ranges, `,"%d.%d.%d.%d/28"`, 240+i>>19, i>>11&255, i>>3&255, i&7<<5)
	}
	timed := func(unit string, step func()) {
		began := time.Now()
		step()
		b.ReportMetric(time.Since(began).Seconds(), unit)
	}
	for b.Loop() {
		caddy := harness.StartUpgradable(b, harness.Appf("%s {\necho\n}", harness.FreeAddr(b)), nil)
		ban := func(ranges string) {
			if status, answer := caddy.Admin(http.MethodPost, "/ioloop/bans", `{"ranges": [`+ranges+`]}`); status != http.StatusOK {
				b.Fatal(answer)
			}
		}
		b.ReportMetric(megabytes(b, caddy.PID, "VmRSS"), "MB-empty")
		timed("s-ban-all", func() { ban(ranges.String()[1:]) })
		time.Sleep(settle)
		b.ReportMetric(megabytes(b, caddy.PID, "VmRSS"), "MB")
		b.ReportMetric(megabytes(b, caddy.PID, "VmHWM"), "MB-peak")
		timed("s-ban-one", func() { ban(`"192.0.2.1"`) })
		time.Sleep(settle)
		b.ReportMetric(megabytes(b, caddy.PID, "VmRSS"), "MB-after-one")

		timed("s-upgrade", func() { caddy.Upgrade(nil) })
		time.Sleep(settle)
		b.ReportMetric(megabytes(b, caddy.PID, "VmRSS"), "MB-upgraded")
		b.ReportMetric(megabytes(b, caddy.PID, "VmHWM"), "MB-upgraded-peak")
		if n := strings.Count(caddy.Get("/ioloop/bans"), `"range"`); n != 1_000_001 {
			b.Fatalf("the new process has %d bans", n)
		}
	}
}
