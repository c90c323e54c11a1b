//go:build linux

package udp_test

import (
	"strings"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

// openingWith is a first datagram of any version of QUIC.
func openingWith(version string, size int) string {
	header := "\xc0" + version + "\x06server\x03you"
	return header + strings.Repeat("\x00", size-len(header))
}

func TestAnUnknownVersionOfQUICIsToldOfThoseThatAreRouted(t *testing.T) {
	t.Parallel()
	caddy, address := harness.ServeUDP(t, "%s", routeTo("a", "quic sni a.test", harness.ListenUDP(t, "").Addr))
	client := harness.DialUDP(t, address)
	tooShort, itself, known := openingWith("\x1a\x2a\x3a\x4a", 1199), openingWith("\x00\x00\x00\x00", 1200), openingWith("\x00\x00\x00\x01", 1200)
	for i, unanswered := range []string{tooShort, itself, known} {
		client.Send(unanswered)
		caddy.WaitMetric(float64(i+1), "closes_total", `cause="no_route"`)
	}
	expectEqual(t, "the bytes that have been sent", caddy.Metric("bytes_total", `direction="out"`), 0)
	expectEqual(t, "the answer", client.Ask(openingWith("\x1a\x2a\x3a\x4a", 1200)), "\xc0\x00\x00\x00\x00\x03you\x06server\x00\x00\x00\x01\x6b\x33\x43\xcf")
}

func TestALaterRouteTakesAnUnknownVersionOfQUIC(t *testing.T) {
	t.Parallel()
	_, address := harness.ServeUDP(t, "%secho", routeTo("a", "quic", harness.ListenUDP(t, "").Addr))
	opening := openingWith("\x1a\x2a\x3a\x4a", 1200)
	expectEqual(t, "the answer", harness.DialUDP(t, address).Ask(opening), opening)
}
