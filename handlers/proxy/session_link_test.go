package proxy

import (
	"testing"
	"time"
)

func TestOnlyRefusalsThatGoOnEndASession(t *testing.T) {
	// Each character is a second: s has a datagram, and r one that is refused. The last decides.
	const halfMinute = ".............................."
	for seconds, ends := range map[string]bool{
		"rr":                      false,
		"rrr":                     true,
		"rssssr":                  true, // ICMP's rate is limited
		"r" + halfMinute + "r":    true, // a keepalive, refused each time
		"rs" + halfMinute + "r":   false,
		"rs" + halfMinute + "rr":  false,
		"rs" + halfMinute + "rrr": true,
	} {
		var o refusals
		for i, event := range seconds {
			at := time.Duration(i+1) * time.Second
			if event != '.' {
				o.sent(at)
			}
			if got, want := event == 'r' && o.goOn(at), ends && i == len(seconds)-1; got != want {
				t.Errorf("%s: whether the session ends at second %d is %v", seconds, i, got)
			}
		}
	}
}
