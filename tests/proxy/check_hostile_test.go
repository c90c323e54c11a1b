//go:build linux

package proxy_test

import (
	"io"
	"net"
	"strings"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

const mysqlOK = "\x00\x00\x00\x02\x00\x00\x00"

func TestADatabaseThatClaimsAHugeResultFailsOnlyItsCheck(t *testing.T) {
	t.Parallel()
	const columns = "\xfe\x00\x00\x00\x00\x00\x01\x00\x00" // 2^40 of them
	database := harness.Listen(t, func(conn net.Conn) {
		sendInTurns(conn, mysqlPacket(0, mysqlGreeting)+theirTurn+mysqlPacket(2, mysqlOK)+theirTurn+mysqlPacket(1, columns))
	})
	server := harness.Serve(t, proxyWith(upstreamWith(database.Addr), "health_timeout 1m", "health_protocol mysql {\nuser a\nrole primary\n}"))
	harness.Eventually(t, "the check to end", func() bool { return server.Exited() || len(server.Logs("is down")) > 0 })
	if server.Exited() {
		t.Errorf("Caddy has died: %.2000s", server.Output())
	}
}

func TestACheckReadsOnlySoMuchOfADatabaseThatKeepsTalking(t *testing.T) {
	t.Parallel()
	talker := func(start, rest string) string {
		return harness.Listen(t, func(conn net.Conn) {
			sendInTurns(conn, start)
			io.WriteString(conn, rest)
			io.Copy(io.Discard, conn)
		}).Addr
	}
	rows := strings.Repeat(postgresMessage('D', "\x00\x01\x00\x00\x00\x01f"), 100_000)
	loggedIn := theirTurn + postgresMessage('R', "\x00\x00\x00\x00") + postgresMessage('Z', "I") + theirTurn
	expectVerdicts(t, []verdictCase{
		{talker(loggedIn, rows), "health_protocol postgres {\nuser a\nrole primary\n}", "is over 1048576 bytes"},
		{talker("", "\xff\xff\xff\x00"+strings.Repeat("x", 2<<20)), "health_protocol mysql", "is over 1048576 bytes"},
	})
}

func TestAMistypedLineWithAPasswordIsNotQuoted(t *testing.T) {
	t.Parallel()
	via := func(url string) string { return proxyWith(upstreamWith("a.test:1", "via "+url)) }
	for _, content := range []string{
		via("'socks5://a:hunter2@b.test:1'"),
		via("“http://a:hunter2@b.test:1”"),
		via("socks5://a:x${HUNTER2}@b.test:1"),
		via("socks5://a:{hunter2}"),
		"fetch http://a.test/ {\nvia 'http://a:hunter2@b.test:1'\n}",
		"socks5 {\ncredentials a 'hunter2'\n}",
		"proxy a.test:1 {\nhealth_protocol redis {\npassword $HUNTER2\n}\n}",
		"proxy a.test:1 {\npassword 'hunter2'\n}",
	} {
		err := harness.Validate(t, harness.Appf(":1 {\n%s\n}", content))
		if err == nil || strings.Contains(strings.ToLower(err.Error()), "hunter2") {
			t.Errorf("%s: %v", content, err)
		}
	}
}
