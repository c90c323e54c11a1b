//go:build linux

package limits_test

import (
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func TestBannedClientHasAnAccessEntry(t *testing.T) {
	t.Parallel()
	server := harness.Serve(t, "log\necho")
	server.Operate("ban", "127.0.1.0/24")
	expectServed(t, server, "127.0.1.2", "", 1, 0)
	server.WaitLog("handled connection", `"remote_ip":"127.0.1.2"`, `"cause":"banned"`, "127.0.1.0/24 is banned")
	server.WaitMetric(1, "closes_total", `cause="banned"`)
	harness.ExpectLines(t, server.Operate("top"), `^127.0.1.2 +0 +1 +1 .* everywhere$`)
}

func TestLogNamesTheRangesOfABanAndAnUnban(t *testing.T) {
	t.Parallel()
	server := harness.Serve(t, "echo")
	server.Operate("ban", "192.0.2.0/24", "2001:db8::1", "--for", "1h")
	server.WaitLog("has banned", `"ranges":["192.0.2.0/24","2001:db8::1"]`, `"until"`)
	server.Operate("unban", "2001:db8::1")
	server.WaitLog("has unbanned", `"ranges":["2001:db8::1"]`)
}

func TestRepeatedAddressIsAnError(t *testing.T) {
	t.Parallel()
	server := harness.Serve(t, "echo")
	_, err := server.Run("ioloop", "ban", "192.0.2.1", "--address", server.AdminAddr(), "--address", server.AdminAddr())
	if err == nil {
		t.Fatal("it was taken")
	}
	harness.ExpectError(t, err, "a command goes to one instance")
	expectOutput(t, server.Operate("bans"), "^No bans")
}
