//go:build linux && interop

package udp_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

// awaitUDPPort waits until a server has bound an address, in a test's own network.
func awaitUDPPort(t *testing.T, address string) {
	t.Helper()
	harness.Eventually(t, "a server on "+address, func() bool {
		return strings.Contains(outputOf(t, harness.Command(t, harness.Program(t, "ss", "iproute2"), "-Hlun")), address+" ")
	})
}

func TestSyslogRecipeSpreadsOneSenderOverTwoRsyslogs(t *testing.T) {
	withRecipeHosts(t, func() {
		var files []string
		for _, host := range []string{"10.0.0.1", "10.0.0.2"} {
			file := filepath.Join(t.TempDir(), "messages")
			config := fmt.Sprintf("module(load=\"imudp\")\ninput(type=\"imudp\" address=%q port=\"514\")\nlocal3.* action(type=\"omfile\" file=%q)\n", host, file)
			runUntilTheEnd(t, harness.Command(t, harness.Program(t, "rsyslogd", "rsyslog"), "-n", "-iNONE", "-f", harness.WriteFile(t, "rsyslog.conf", config)))
			awaitUDPPort(t, host+":514")
			files = append(files, file)
		}
		harness.Start(t, harness.Recipe(t, "Syslog or statsd over several collectors", "caddyfile", "udp/:514", "udp/127.0.0.1:514"))
		sender := harness.Command(t, harness.Program(t, "logger", "bsdutils"), "--udp", "--server", "127.0.0.1", "--port", "514", "--priority", "local3.info")
		sender.Stdin = strings.NewReader(strings.Repeat("a message\n", 200))
		outputOf(t, sender)
		for _, file := range files {
			harness.Eventually(t, "half of the messages", func() bool {
				logged, _ := os.ReadFile(file)
				return strings.Count(string(logged), "a message") == 100
			})
		}
	})
}

// sipMessage is a step of a sipp scenario that sends a request, or an answer to the last one.
func sipMessage(method string) string {
	lines := "SIP/2.0 200 OK\n[last_Via:]\n[last_From:]\n[last_To:]\n[last_Call-ID:]\n[last_CSeq:]"
	if method != "" {
		lines = fmt.Sprintf("%s sip:phone@example.test SIP/2.0\nVia: SIP/2.0/UDP [local_ip]:[local_port];rport;branch=[branch]\n"+
			"From: <sip:phone@example.test>;tag=1\nTo: <sip:phone@example.test>\nCall-ID: [call_id]\nCSeq: 1 %[1]s", method)
	}
	return "<send><![CDATA[\n" + lines + "\nContent-Length: 0\n\n]]></send>\n"
}

// testSIP has a phone register with one of two servers, which calls it after a pause. Without its
// idle_timeout the recipe shows the default's worth.
func testSIP(t *testing.T, pause time.Duration, replacements ...string) {
	withRecipeHosts(t, func() {
		sipp := func(steps string, args ...string) []string {
			scenario := harness.WriteFile(t, "scenario.xml", "<?xml version=\"1.0\"?>\n<scenario name=\"test\">\n"+steps+"</scenario>\n")
			return append([]string{"-sf", scenario, "-m", "1", "-nostdin", "-timeout", fmt.Sprint(int(pause.Seconds()) + 20), "-timeout_error"}, args...)
		}
		program := harness.Program(t, "sipp", "sip-tester")
		server := `<recv request="REGISTER"/>` + sipMessage("") + fmt.Sprintf(`<pause milliseconds="%d"/>`, pause.Milliseconds()) +
			sipMessage("INVITE") + `<recv response="200"/>` + sipMessage("ACK")
		for _, host := range []string{"10.0.0.1", "10.0.0.2"} {
			runUntilTheEnd(t, harness.Command(t, program, sipp(server, "-i", host, "-p", "5060")...))
			awaitUDPPort(t, host+":5060")
		}
		caddy := harness.Start(t, harness.Recipe(t, "SIP", "caddyfile", append(front("5060"), replacements...)...))
		phone := sipMessage("REGISTER") + `<recv response="200"/><recv request="INVITE"/>` + sipMessage("") + `<recv request="ACK"/>`
		outputOf(t, harness.Command(t, program, sipp(phone, "-i", "127.0.0.7", "-p", "5070", "127.0.0.1:5060")...))
		expectEqual(t, "the number of sessions", caddy.Metric("connections_total"), 1)
	})
}

func TestSIPRecipeLetsAServerCallThePhoneThatHasRegistered(t *testing.T) { testSIP(t, time.Second) }

func TestDnsperfLosesFewQueriesToASilentServerInThePool(t *testing.T) {
	t.Parallel()
	_, alive := startDNSProxy(t)
	silent := harness.ListenUDP(t, "")
	caddy, address := harness.ServeUDP(t, "@dns dns\nroute @dns {\nproxy %s %s {\nresponses 1\ndial_timeout 500ms\nfail_duration 1h\n}\n}", silent.Addr, alive)
	queries := harness.WriteFile(t, "queries", "a.example.test A\n")
	run := func(count string) (lost int) {
		report := outputOf(t, harness.Command(t, harness.Program(t, "dnsperf", "dnsperf"),
			"-s", "127.0.0.1", "-p", harness.Port(address), "-d", queries, "-n", count, "-q", "4", "-t", "2"))
		lost, err := strconv.Atoi(regexp.MustCompile(`Queries lost: +(\d+)`).FindStringSubmatch(report)[1])
		harness.Must(t, err)
		return lost
	}
	if lost := run("2000"); lost == 0 || lost > 4 {
		t.Errorf("%d queries were lost; want those that were waiting when the silence was noticed", lost)
	}
	caddy.WaitLog(silent.Addr + " is failing")
}

func TestNftablesRecipeKeepsAFloodFromTheSocket(t *testing.T) {
	t.Parallel()
	harness.InOwnNetwork(t, func() {
		rules := harness.Recipe(t, "Limit a UDP flood with nftables", "nft", "5000/second", "1/hour")
		if output, err := harness.Command(t, harness.Program(t, "nft", "nftables"), "-f", harness.WriteFile(t, "rules", rules)).CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, output)
		}
		caddy := harness.Start(t, harness.Appf("udp/:53 {\necho\n}"))
		for _, address := range []string{"127.0.0.1:53", "[::1]:53"} {
			flooder := harness.DialUDP(t, address)
			for range 3000 {
				flooder.Send("x")
			}
		}
		other := harness.ListenUDP(t, "127.0.0.2:0")
		other.SendTo(addrPort("127.0.0.1:53"), "")
		other.Expect("")
		caddy.WaitMetric(2*1000, "bytes_total", `direction="in"`)
	})
}
