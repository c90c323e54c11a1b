//go:build linux && interop

package udp_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func outputOf(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %v\n%s", cmd.Args, err, output)
	}
	return string(output)
}

// runUntilTheEnd starts a server, whose output a failed test shows.
func runUntilTheEnd(t *testing.T, cmd *exec.Cmd) {
	t.Helper()
	var output strings.Builder
	cmd.Stdout, cmd.Stderr = &output, &output
	harness.Must(t, cmd.Start())
	t.Cleanup(func() {
		cmd.Process.Kill()
		if cmd.Wait(); t.Failed() {
			t.Logf("%v:\n%.4000s", cmd.Args, &output)
		}
	})
}

func dig(t *testing.T, address string, args ...string) *exec.Cmd {
	return harness.Command(t, harness.Program(t, "dig", "bind9-dnsutils"),
		append([]string{"@127.0.0.1", "-p", harness.Port(address), "+short", "+tries=1"}, args...)...)
}

// startDNSProxy puts a proxy with no option before a dnsmasq that knows *.example.test, and asks nobody else.
func startDNSProxy(t *testing.T) (_ *harness.Caddy, address string) {
	upstream, address := harness.FreeAddr(t), harness.FreeAddr(t)
	runUntilTheEnd(t, harness.Command(t, harness.Program(t, "dnsmasq", "dnsmasq-base"), "--no-daemon", "--conf-file=/dev/null", "--no-resolv", "--no-hosts",
		"--bind-interfaces", "--listen-address=127.0.0.1", "--port="+harness.Port(upstream),
		"--address=/example.test/192.0.2.1", "--address=/example.test/2001:db8::1"))
	harness.Eventually(t, "dnsmasq", func() bool { return dig(t, upstream, "+time=1", "example.test").Run() == nil })
	return harness.Start(t, harness.Appf("%s udp/%[1]s {\nproxy %s\n}", address, upstream)), address
}

func TestDigAndDnsperfReachDnsmasq(t *testing.T) {
	caddy, address := startDNSProxy(t)
	for _, transport := range []string{"+notcp", "+tcp"} {
		expectEqual(t, "dig's answer", outputOf(t, dig(t, address, transport, "+time=30", "www.example.test")), "192.0.2.1\n")
	}
	queries := harness.WriteFile(t, "queries", "a.example.test A\nlonger.example.test AAAA\n")
	report := outputOf(t, harness.Command(t, harness.Program(t, "dnsperf", "dnsperf"),
		"-s", "127.0.0.1", "-p", harness.Port(address), "-d", queries, "-n", "20000", "-c", "8", "-q", "64", "-t", "30"))
	harness.ExpectLines(t, report, `Queries completed: +40000 `, `Queries lost: +0 `, `NOERROR 40000 `)
	expectEqual(t, "the number of drops", caddy.Metric(dropped), 0)
}

func TestManyLookupsFromNewPortsLoseNothingWithNoOptionSet(t *testing.T) {
	const lookups, atOnce = 200_000, 32
	caddy, address := startDNSProxy(t)
	caddy.LimitDescriptors(4096)
	var begun atomic.Int64
	var clients sync.WaitGroup
	for range atOnce {
		clients.Go(func() {
			for n := begun.Add(1); n <= lookups && !t.Failed(); n = begun.Add(1) {
				if err := lookUpAsGlibcDoes(address, n); err != nil {
					t.Errorf("lookup %d: %v", n, err)
				}
			}
		})
	}
	clients.Wait()
	expectEqual(t, "the number of drops", caddy.Metric(dropped), 0)
	if evicted := caddy.Metric("closes_total", `cause="evicted"`); evicted < lookups/2 {
		t.Errorf("only %v sessions were evicted, so the limit was hardly tested", evicted)
	}
}

// lookUpAsGlibcDoes sends A and AAAA together from a new port, and never asks again.
func lookUpAsGlibcDoes(address string, n int64) error {
	conn, err := net.Dial("udp", address)
	if err != nil {
		return err
	}
	defer conn.Close()
	conn.SetDeadline(time.Now().Add(harness.Patience))
	name := dnsmessage.MustNewName(fmt.Sprintf("host%d.example.test.", n))
	kinds := []dnsmessage.Type{dnsmessage.TypeA, dnsmessage.TypeAAAA}
	for _, kind := range kinds {
		query, _ := (&dnsmessage.Message{Questions: []dnsmessage.Question{{Name: name, Type: kind, Class: dnsmessage.ClassINET}}}).Pack()
		if _, err := conn.Write(query); err != nil {
			return err
		}
	}
	buffer := make([]byte, 512)
	for _, kind := range kinds {
		var answer dnsmessage.Message
		size, err := conn.Read(buffer)
		if err := cmp.Or(err, answer.Unpack(buffer[:size])); err != nil {
			return err
		}
		if len(answer.Answers) != 1 || answer.Answers[0].Header.Name != name || answer.Answers[0].Header.Type != kind {
			return fmt.Errorf("the answer to %v %v is %v", name, kind, answer.Answers)
		}
	}
	return nil
}

func TestIperf3LosesAndReordersNoDatagram(t *testing.T) {
	iperf3 := harness.Program(t, "iperf3", "iperf3")
	for _, direction := range [][]string{nil, {"--reverse"}} {
		upstream, address := harness.FreeAddr(t), harness.FreeAddr(t)
		runUntilTheEnd(t, harness.Command(t, iperf3, "--server", "--bind", "127.0.0.1", "--port", harness.Port(upstream)))
		harness.Eventually(t, "iperf3", func() bool { return len(harness.ListeningSockets(t, upstream)) > 0 })
		caddy := harness.Start(t, harness.Appf("%s udp/%[1]s {\nproxy %s\n}", address, upstream))

		var report struct {
			End struct {
				Streams []struct {
					UDP struct {
						Packets    int
						Lost       int `json:"lost_packets"`
						OutOfOrder int `json:"out_of_order"`
					}
				}
			}
		}
		// Its own buffers hold about a second of this, so that a busy machine loses nothing there.
		output := outputOf(t, harness.Command(t, iperf3, append([]string{
			"--client", "127.0.0.1", "--port", harness.Port(address), "--udp", "--bitrate", "1M", "--length", "1200", "--time", "2", "--parallel", "4", "--json",
		}, direction...)...))
		harness.Must(t, json.Unmarshal([]byte(output), &report))
		expectEqual(t, "the number of streams", len(report.End.Streams), 4)
		for _, stream := range report.End.Streams {
			if stream.UDP.Packets < 100 || stream.UDP.Lost+stream.UDP.OutOfOrder > 0 {
				t.Errorf("%v: %+v", direction, stream.UDP)
			}
		}
		expectEqual(t, "the number of drops", caddy.Metric(dropped, `reason="receive_buffer"`), 0)
	}
}
