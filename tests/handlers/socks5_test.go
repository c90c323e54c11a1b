//go:build linux

package handlers_test

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"strconv"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

const (
	greeting, greeted       = "\x05\x01\x00", "\x05\x00"
	aliceLogsIn, aliceLetIn = "\x05\x02\x00\x02" + "\x01\x05alice\x06secret", "\x05\x02\x01\x00"
)

// connectTo returns a CONNECT request for the port of address, on host.
func connectTo(host, address string) string {
	request := append([]byte{5, 1, 0, 3, byte(len(host))}, host...)
	if ip, err := netip.ParseAddr(host); err == nil {
		request = append([]byte{5, 1, 0, map[int]byte{32: 1, 128: 4}[ip.BitLen()]}, ip.AsSlice()...)
	}
	port, _ := strconv.Atoi(harness.Port(address))
	return string(binary.BigEndian.AppendUint16(request, uint16(port)))
}

func expectReply(t *testing.T, client *harness.Conn, code byte) {
	t.Helper()
	if reply := client.Receive(10); reply[:4] != string([]byte{5, code, 0, 1}) {
		t.Errorf("got the reply %q, want the code %d", reply, code)
	}
}

func TestSOCKS5RelaysHoweverItsMessagesAreCut(t *testing.T) {
	t.Parallel()
	upstream := harness.Listen(t, harness.Echo)
	harness.EachTransport(t, func(t *testing.T, transport harness.Transport) {
		server := transport.Serve(t, "log\nsocks5 {\ncredentials bob x alice secret\nallow_hosts 127.0.0.1\ncommands connect\n}")
		atOnce, byTheByte := server.Dial(), server.Dial()
		atOnce.Send(aliceLogsIn + connectTo("127.0.0.1", upstream.Addr) + "early")
		byTheByte.Dribble(aliceLogsIn + connectTo("localhost", upstream.Addr) + "early")
		for _, client := range []*harness.Conn{atOnce, byTheByte} {
			client.Expect(aliceLetIn)
			expectReply(t, client, 0)
			client.Expect("early")
			harness.Must(t, harness.Transfer(client, 300_000, 1))
		}
		server.WaitLog(`"upstream":"localhost:`+harness.Port(upstream.Addr), `"cause":"done"`)
	})
}

func TestSOCKS5TellsAClientWhyItIsRefused(t *testing.T) {
	t.Parallel()
	server, dead := harness.Serve(t, "socks5 {\ncredentials alice secret\nallow_hosts 127.0.0.1\n}"), harness.FreeAddr(t)
	const nowhere = "\x00\x01\x00\x00\x00\x00\x00\x00"
	for sent, want := range map[string]string{
		greeting:   "\x05\xff",
		"\x04\x01": "",

		"\x05\x01\x02\x01\x05alice\x05wrong": "\x05\x02\x01\x01",
		"\x05\x01\x02\x01\x03eve\x00":        "\x05\x02\x01\x01",

		aliceLogsIn + connectTo("127.0.0.1", dead): aliceLetIn + "\x05\x05" + nowhere,
		aliceLogsIn + connectTo("127.0.0.2", dead): aliceLetIn + "\x05\x02" + nowhere,
		aliceLogsIn + connectTo("a\nb", dead):      aliceLetIn + "\x05\x04" + nowhere,
		aliceLogsIn + "\x05\x02" + nowhere:         aliceLetIn + "\x05\x07" + nowhere,
		aliceLogsIn + "\x05\x01\x00\x09":           aliceLetIn + "\x05\x08" + nowhere,
	} {
		client := server.Dial()
		client.Send(sent)
		if got := client.ReceiveAll(); got != want {
			t.Errorf("%q got %q, want %q", sent, got, want)
		}
	}
	server.WaitLog("wrong user name or password", `"user":"eve"`)
}

func TestSOCKS5CannotReachThisMachineByAnySpelling(t *testing.T) {
	t.Parallel()
	harness.InOwnNetwork(t, func() {
		private := harness.ListenOn(t, fmt.Sprint(":", harness.FreePort(t)), nil, harness.Echo)
		server := harness.Serve(t, "socks5 {\nallow_hosts * 0.0.0.0/0 ::/0 private_ranges\n}")
		for _, host := range []string{
			"127.0.0.1", "127.8.8.8", "0.0.0.0", "::", "::1", "::ffff:127.0.0.1", "localhost", "LOCALHOST.", "127.0.0.1.", "127.1", "2130706433", "0x7f.1", "",
		} {
			for _, request := range []string{connectTo(host, private.Addr), "\x05\x01\x00\x03" + string(rune(len(host))) + host + connectTo("", private.Addr)[5:]} {
				client := server.Dial()
				client.Send(greeting + request)
				client.Expect(greeted)
				if reply := client.Receive(10); reply[1] == 0 {
					t.Errorf("%q was connected", request)
				}
			}
		}
		if n := private.Accepted(); n > 0 {
			t.Errorf("%d connections got through", n)
		}
	})
}

func TestSOCKS5ThatWouldBeOpenOrDoMoreThanConnectIsRefused(t *testing.T) {
	t.Parallel()
	for options, advice := range map[string]string{
		"":                                     "would be an open relay",
		"credentials alice":                    "a name and a password for each user",
		"credentials alice {env.UNSET}":        "is empty",
		"allow_hosts *\ncommands CONNECT BIND": "has only CONNECT; remove BIND",
		"allow_hosts *\nbind_ip 127.0.0.1":     "has only CONNECT",
	} {
		harness.ExpectError(t, harness.Validate(t, harness.Appf(":1080 {\nsocks5 {\n%s\n}\n}", options)), advice)
	}
}

func TestSOCKS5AcceptsOnlyTheClientsThatItHasDescriptorsFor(t *testing.T) {
	t.Parallel()
	const reserve, budget, clients, served = 32, 64, 80, 24
	upstream, server := harness.Listen(t, harness.Echo), harness.Serve(t, "socks5 {\nallow_hosts 127.0.0.1\n}")
	server.LimitDescriptors(server.Descriptors() + reserve + budget)
	var waiting []*harness.Conn
	for range clients {
		waiting = append(waiting, server.Dial())
	}
	server.WaitLog("too many open files")
	server.ExpectIdle()
	for i, client := range waiting {
		if i >= served {
			waiting[i-served].Close()
		}
		client.Send(greeting + connectTo("127.0.0.1", upstream.Addr))
		client.Expect(greeted)
		if expectReply(t, client, 0); t.Failed() {
			return
		}
	}
}
