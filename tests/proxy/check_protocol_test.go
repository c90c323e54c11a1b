//go:build linux

package proxy_test

import (
	"crypto/tls"
	"encoding/binary"
	"io"
	"net"
	"strings"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

// theirTurn, in a reply, waits for the check's next message.
const theirTurn = "<their turn>"

// sendInTurns sends a byte at a time.
func sendInTurns(conn net.Conn, reply string) {
	for turn, part := range strings.Split(reply, theirTurn) {
		if turn > 0 {
			conn.Read(make([]byte, 4096))
		}
		for i := range len(part) {
			io.WriteString(conn, part[i:i+1])
		}
	}
}

// replier reads a request if it does not speak first, gives a fixed reply, and tells what it then hears.
func replier(t *testing.T, speaksFirst bool, reply string) (address string, heard chan string) {
	heard = make(chan string, 1)
	return harness.Listen(t, func(conn net.Conn) {
		if !speaksFirst {
			conn.Read(make([]byte, 4096))
		}
		sendInTurns(conn, reply)
		rest, _ := io.ReadAll(conn)
		select {
		case heard <- string(rest):
		default:
		}
	}).Addr, heard
}

func replierAt(t *testing.T, speaksFirst bool, reply string) string {
	address, _ := replier(t, speaksFirst, reply)
	return address
}

func TestMailAndDirectoryChecksJudgeTheAnswerAndSayGoodbye(t *testing.T) {
	t.Parallel()
	bindResponse := func(code string) string { return "\x30\x0c\x02\x01\x01\x61\x07\x0a\x01" + code + "\x04\x00\x04\x00" }
	var cases []verdictCase
	goodbyes := map[chan string]string{}
	for _, p := range []struct{ name, good, bad, whyDown, goodbye string }{
		{"smtp", "220-mail\r\n220 ready\r\n", "421 busy\r\n", "421 busy", "QUIT\r\n"},
		{"imap", "* OK ready\r\n", "* BYE busy\r\n", "BYE busy", "LOGOUT\r\n"},
		{"pop3", "+OK ready\r\n", "-ERR busy\r\n", "ERR busy", "QUIT\r\n"},
		{"ldap", bindResponse("\x00"), bindResponse("\x34"), "anonymous bind", "\x42"},
	} {
		good, heard := replier(t, p.name != "ldap", p.good)
		goodbyes[heard] = p.goodbye
		option := "health_protocol " + p.name
		cases = append(cases, verdictCase{good, option, ""}, verdictCase{replierAt(t, p.name != "ldap", p.bad), option, p.whyDown})
	}
	ca := harness.NewCA(t)
	imaps := func() string {
		return harness.ListenOn(t, harness.FreeAddr(t), ca.Server("mail.test"), harness.Greet("* OK\r\n")).Addr
	}
	expectVerdicts(t, append(cases,
		verdictCase{imaps(), "health_protocol imap {\ntls_server_name mail.test\ntls_trust_pool file " + ca.File + "\n}", ""},
		verdictCase{imaps(), "health_protocol imap {\ntls_server_name mail.test\n}", "unknown authority"},
		verdictCase{harness.Listen(t, func(net.Conn) {}).Addr, "health_protocol smtp", "the greeting has not come"},
	))
	for heard, goodbye := range goodbyes {
		if got := harness.Receive(t, "the check to end", heard); !strings.Contains(got, goodbye) {
			t.Errorf("a check ended with %q, want %q", got, goodbye)
		}
	}
}

func TestATLSCheckPassesAnyAnswerToItsHello(t *testing.T) {
	t.Parallel()
	untrusted := harness.ListenOn(t, harness.FreeAddr(t), harness.NewCA(t).Server("other.test"), harness.Echo)
	hasNoSuchName := harness.ListenOn(t, harness.FreeAddr(t), &tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return nil, io.EOF }}, harness.Echo)
	expectVerdicts(t, []verdictCase{
		{untrusted.Addr, "health_protocol tls", ""},
		{hasNoSuchName.Addr, "health_protocol tls", ""},
		{replierAt(t, false, "HTTP/1.1 400 Bad Request\r\n\r\n"), "health_protocol tls", "TLS"},
	})
}

func TestADNSCheckAsksOverThePoolsNetwork(t *testing.T) {
	t.Parallel()
	working, failing := harness.ServeDNS(t, "127.0.0.1:0"), harness.ServeDNS(t, "127.0.0.1:0")
	failing.Fail(harness.ServerFailure, "A")
	const check = "health_protocol dns {\nquery example.test\n}"
	caddy, _ := harness.ServeUDP(t, "proxy %s %s {\nhealth_timeout 1m\n%s\n}", working.Addr, failing.Addr, check)
	caddy.WaitLog("upstream "+failing.Addr+" is down", "SERVFAIL")
	caddy.WaitMetric(1, "upstream_healthy", working.Addr)

	overTCP := func(code byte) string {
		return harness.Listen(t, func(conn net.Conn) {
			query := make([]byte, 512)
			n, _ := io.ReadAtLeast(conn, query, 14)
			query[4], query[5] = 0x81, code
			conn.Write(query[:n])
		}).Addr
	}
	expectVerdicts(t, []verdictCase{
		{overTCP(3), check, ""},
		{overTCP(5), check, "REFUSED"},
		{harness.Listen(t, harness.Echo).Addr, check, "the answer is"},
	})
}

func postgresMessage(kind byte, body string) string {
	return string(binary.BigEndian.AppendUint32([]byte{kind}, uint32(4+len(body)))) + body
}

func postgresRefusal(code, text string) string {
	return postgresMessage('E', "SFATAL\x00C"+code+"\x00M"+text+"\x00\x00")
}

func mysqlPacket(sequence byte, body string) string {
	return string([]byte{byte(len(body)), 0, 0, sequence}) + body
}

const mysqlGreeting = "\x0a8.0.0\x00\x01\x00\x00\x0012345678\x00\x01\x82\x2d\x02\x00\x08\x00\x15\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00" +
	"123456789012\x00mysql_native_password\x00"

func TestDatabaseChecksWithNoUserTellAServerThatAcceptsConnections(t *testing.T) {
	t.Parallel()
	expectVerdicts(t, []verdictCase{
		{replierAt(t, false, postgresMessage('R', "\x00\x00\x00\x0aSCRAM-SHA-256\x00\x00")), "health_protocol postgres", ""},
		{replierAt(t, false, postgresRefusal("28000", "no pg_hba.conf entry")), "health_protocol postgres", ""},
		{replierAt(t, false, postgresRefusal("57P03", "is starting up")), "health_protocol postgres", "is starting up"},
		{replierAt(t, false, "HTTP/1.1 400 Bad Request\r\n\r\n"), "health_protocol postgres", "length"},
		{replierAt(t, true, mysqlPacket(0, mysqlGreeting)+theirTurn+mysqlPacket(2, "\xff\x15\x04#28000Access denied")), "health_protocol mysql", ""},
		{replierAt(t, true, mysqlPacket(0, "\xff\x69\x04Host is blocked")), "health_protocol mysql", "Host is blocked"},
		{replierAt(t, true, mysqlPacket(0, "\x0a8\x00")), "health_protocol mysql", "malformed"},
		{replierAt(t, false, "+PONG\r\n"), "health_protocol redis", ""},
		{replierAt(t, false, "-LOADING Redis is loading\r\n"), "health_protocol redis", "LOADING"},
	})
}

func TestAPasswordIsNeitherLoggedNorSentInTheClear(t *testing.T) {
	t.Parallel()
	const password, login = "hunter2-swordfish", " {\nuser monitor\npassword {env.PASSWORD}\n}"
	postgres, postgresHeard := replier(t, false, postgresMessage('R', "\x00\x00\x00\x03"))
	mysql, mysqlHeard := replier(t, true, mysqlPacket(0, mysqlGreeting)+theirTurn+mysqlPacket(2, "\xfemysql_clear_password\x00"))
	caddy := expectVerdicts(t, []verdictCase{
		{postgres, "health_protocol postgres" + login, "only over verified TLS"},
		{mysql, "health_protocol mysql" + login, "only over verified TLS"},
		{replierAt(t, false, postgresRefusal("28P01", "not "+password)), "health_protocol postgres" + login, "28P01"},
		{replierAt(t, false, "-ERR unknown command 'AUTH', with args '"+password+"'\r\n"), "health_protocol redis" + login, "AUTH"},
	}, "PASSWORD="+password)
	seen := caddy.Output() + caddy.Get("/ioloop/status") + harness.Receive(t, "the end", postgresHeard) + harness.Receive(t, "the end", mysqlHeard)
	for _, written := range []string{"'" + password + "'", "a{" + password + "}", password + " again"} {
		err := harness.Validate(t, harness.Appf(":9000 {\nproxy db:1 {\nhealth_protocol redis {\npassword %s\n}\n}\n}", written))
		if err != nil {
			seen += err.Error()
		}
	}
	if strings.Contains(seen, password) {
		t.Errorf("the password is in:\n%s", seen)
	}
}

func TestAServerWithTooManyConnectionsKeepsItsState(t *testing.T) {
	t.Parallel()
	for protocol, replies := range map[string][2]string{
		"postgres": {postgresMessage('R', "\x00\x00\x00\x00") + postgresMessage('Z', "I"), postgresRefusal("53300", "too many clients")},
		"mysql":    {mysqlPacket(0, mysqlGreeting) + theirTurn + mysqlPacket(2, "\x00\x00\x00\x02\x00\x00\x00"), mysqlPacket(0, "\xff\x10\x04Too many connections")},
		"redis":    {"+OK\r\n+PONG\r\n", "-ERR max number of clients reached\r\n"},
	} {
		database := harness.Listen(t, nil)
		server := harness.Serve(t, proxyWith(upstreamWith(database.Addr), "health_interval 1ms", "health_timeout 1m", "health_protocol "+protocol+" {\nuser a\n}"))
		for _, reply := range []string{replies[0], replies[1], replies[1]} {
			sendInTurns(database.Accept(), reply)
		}
		database.Accept()
		server.WaitLog("could not be checked")
		if server.Metric("upstream_healthy") != 1 {
			t.Errorf("%s is not up: %v", protocol, server.Logs("is down"))
		}
	}
}

func TestAPlainCheckOfMySQLsPortIsRefusedInACaddyfileAndWarnedOfInJSON(t *testing.T) {
	t.Parallel()
	for _, proxy := range []string{
		"proxy db:3306 {\nhealth_interval 100ms\n}",
		"proxy db:1 {\nhealth_port 3306\n}",
		"proxy {\ndynamic a db 3306\nhealth_expect Maria\n}",
	} {
		_, err := harness.Adapt(t, harness.Appf(":9000 {\n%s\n}", proxy))
		harness.ExpectError(t, err, "Caddyfile:4", "health_protocol mysql", "health_protocol tcp")
	}
	harness.InOwnNetwork(t, func() {
		caddy := harness.Start(t, `{"apps": {"ioloop": {"servers": {"a": {"listen": ["127.0.0.1:9000"], "routes": [{"handle": [
			{"handler": "proxy", "upstreams": [{"dial": ["127.0.0.1:3306"]}], "health_checks": {"active": {}}}]}]}}}}}`)
		caddy.WaitLog("warn", "health_protocol mysql")
	})
}

func TestMistakesInAHealthProtocolSayWhatToWrite(t *testing.T) {
	t.Parallel()
	for options, advice := range map[string]string{
		"health_protocol postgress":                                                "did you mean postgres?",
		"health_protocol postgres {\nrole primary\n}":                              "user monitor",
		"health_protocol redis\nhealth_send PING":                                  "a whole check",
		"health_protocol smtp {\nuser a\n}":                                        "not an option",
		"health_method HEAD":                                                       "health_uri",
		"health_protocol mysql {\nuser a\npassword b\ntls_insecure_skip_verify\n}": "tls_trust_pool",
	} {
		harness.ExpectError(t, harness.Validate(t, harness.Appf(":9000 {\nproxy db:1 {\n%s\n}\n}", options)), advice)
	}
}

func TestChecksOfSilentDatabasesLeaveNoGoroutineOrSocket(t *testing.T) {
	t.Parallel()
	silent := harness.Listen(t, func(conn net.Conn) { io.Copy(io.Discard, conn) })
	server := harness.Serve(t, proxyWith(upstreamWith(silent.Addr), "health_interval 1h"))
	goroutines := server.Goroutines()
	for _, protocol := range []string{"postgres", "mysql"} {
		before := silent.Accepted()
		server.Reload(server.Config(proxyWith(upstreamWith(silent.Addr), "health_protocol "+protocol, "health_interval 1ms", "health_timeout 5ms")))
		harness.Eventually(t, "many checks", func() bool { return silent.Accepted() > before+50 })
	}
	server.WaitLog("is down", "no answer within 5ms")
	server.Reload(server.Config("echo"))
	harness.Eventually(t, "the checks to end", func() bool { return silent.Open() == 0 && server.Goroutines() < goroutines+10 })
}

func TestAUnixSocketFromAFileIsNotCheckedOnThisMachinesHealthPort(t *testing.T) {
	t.Parallel()
	local := harness.Listen(t, harness.Echo)
	list := harness.WriteFile(t, "list", harness.UnixAddr(t))
	harness.Serve(t, proxyWith("dynamic file "+list, "health_port "+harness.Port(local.Addr))).WaitLog("is down", "no health_port")
}
