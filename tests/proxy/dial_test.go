//go:build linux

package proxy_test

import (
	"net"
	"net/netip"
	"strings"
	"testing"
	"unsafe"

	"github.com/pires/go-proxyproto"
	"golang.org/x/sys/unix"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func TestALinkLocalUpstreamIsReachedOnTheInterfaceThatItNames(t *testing.T) {
	t.Parallel()
	harness.InOwnNetwork(t, func() {
		const upstream = "[fe80::11%lo]:22"
		addToLoopback(t, netip.MustParseAddr("fe80::11"))
		var listener net.Listener
		harness.Eventually(t, "the address to be usable", func() bool {
			listener, _ = net.Listen("tcp", upstream)
			return listener != nil
		})
		defer listener.Close()
		go func() {
			if conn, err := listener.Accept(); err == nil {
				harness.Echo(conn)
			}
		}()
		harness.EchoUDP(t, upstream, "")
		address := harness.FreeAddr(t)
		harness.Start(t, harness.Appf("%s udp/%[1]s {\nproxy %s\n}", address, upstream))
		if err := harness.Visit(address, nil, "hello", "hello"); err != nil {
			t.Errorf("TCP: %v", err)
		}
		if answer := harness.DialUDP(t, address).Ask("hello"); answer != "hello" {
			t.Errorf("UDP: got %q", answer)
		}
	})
}

func addToLoopback(t *testing.T, ip netip.Addr) {
	fd, err := unix.Socket(unix.AF_INET6, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		harness.SkipOutsideCI(t, "this system has no IPv6: %v", err)
	}
	defer unix.Close(fd)
	request := struct { // in6_ifreq
		address     [16]byte
		bits, index uint32
	}{ip.As16(), 64, 1}
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), unix.SIOCSIFADDR, uintptr(unsafe.Pointer(&request))); errno != 0 {
		t.Fatal(errno)
	}
}

func TestAUniqueIDOverTheSpecificationsLimitIsNeverSent(t *testing.T) {
	t.Parallel()
	longest := strings.Repeat("x", 128)
	upstream := harness.Listen(t, afterPROXYHeader(nil, greetWithAnnounced))
	withID := func(id string) string {
		return "proxy_protocol\n" + proxyWith(upstreamWith(upstream.Addr), "proxy_protocol v2", "proxy_protocol_tlv unique_id "+id)
	}
	harness.ExpectError(t, harness.Validate(t, harness.Appf(":1 {\n%s\n}", withID(longest+"x"))), "at most 128 bytes")

	server := harness.Serve(t, withID("{l4.proxy_protocol.tlv.0xE0}"))
	expect := func(id, want string) {
		t.Helper()
		client := server.Dial()
		client.Send(headerWith(t, proxyproto.TLV{Type: 0xE0, Value: []byte(id)}))
		client.Expect("v2 192.0.2.1:1 192.0.2.1:1 224=" + id + want + "\n")
	}
	expect(longest, " 5="+longest)
	expect(longest+"x", "")
	server.WaitLog("left out of a client's PROXY header", "128 bytes")

	saved, err := harness.Adapt(t, server.Config(withID("short")))
	harness.Must(t, err)
	server.Reload(strings.Replace(saved, "short", longest+"x", 1))
	server.WaitLog("proxy_protocol_tlv is left out", "128 bytes")
	expect("a", "")
}

func TestProxyProtocolTLVNoneSendsOnlyTheAddresses(t *testing.T) {
	t.Parallel()
	upstream := harness.Listen(t, afterPROXYHeader(nil, greetWithAnnounced))
	options := []string{upstreamWith(upstream.Addr), "proxy_protocol v2", "proxy_protocol_tlv none"}
	client := harness.TLS.Serve(t, "proxy_protocol\n"+proxyWith(options...)).Dial()
	client.Send(headerWith(t, proxyproto.TLV{Type: 0xE0, Value: []byte("received")}))
	client.Expect("v2 192.0.2.1:1 192.0.2.1:1\n")

	both := proxyWith(append(options, "proxy_protocol_tlv netns a")...)
	harness.ExpectError(t, harness.Validate(t, harness.Appf(":1 {\n%s\n}", both)), "remove it or them")
}
