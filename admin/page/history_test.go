package page

import (
	"testing"
	"time"

	"github.com/caddy-ioloop/ioloop/admin/internal/status"
	"github.com/caddy-ioloop/ioloop/internal/observe"
)

func TestADroppedDatagramIsAProblemForAMinuteAndNoLonger(t *testing.T) {
	const droppedAt = 12 * time.Second
	read := func(at time.Duration) observe.Stats {
		stats := observe.Stats{Uptime: at, Servers: []observe.ServerStats{{Name: "dns", Drops: map[string]int64{"late": int64(at)}}}}
		if at >= droppedAt {
			stats.Servers[0].Drops["receive_buffer"] = 1
		}
		return stats
	}
	var h history
	for at := time.Duration(0); at <= time.Hour; at += time.Second {
		if at%sampleInterval == 0 {
			h.add(read(at))
		}
		period, _, _ := h.until(read(at))
		problems := status.Judge(status.Report{Servers: []status.Server{{Server: "dns"}}}, period)
		age := at - droppedAt
		switch {
		case age < 0 || age > troubleSpan:
			if len(problems) > 0 {
				t.Fatalf("%v after the drop, got %v", age, problems)
			}
		case age < troubleSpan-sampleInterval:
			if len(problems) != 1 || problems[0].String() != "Server dns: 1 datagram dropped in the last minute: 1 receive_buffer" {
				t.Fatalf("%v after the drop, got %v", age, problems)
			}
		}
	}
	if len(h.samples) != keptSamples || len(h.readings) > int(troubleSpan/sampleInterval) {
		t.Errorf("it keeps %d samples and %d readings", len(h.samples), len(h.readings))
	}
}
