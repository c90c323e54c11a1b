//go:build linux

package harness

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

// A UDP is one UDP socket: a client, or an upstream that the test speaks for.
type UDP struct {
	*net.UDPConn
	// Addr is its own address.
	Addr string

	t testing.TB
}

func newUDP(t testing.TB, socket any, err error) *UDP {
	t.Helper()
	Must(t, err)
	conn := socket.(*net.UDPConn)
	t.Cleanup(func() { _ = conn.Close() })
	Must(t, conn.SetReadBuffer(4<<20))
	return &UDP{conn, conn.LocalAddr().String(), t}
}

// DialUDP returns a client that hears only from address, which may start with udp/.
func DialUDP(t testing.TB, address string) *UDP {
	t.Helper()
	conn, err := net.Dial("udp", strings.TrimPrefix(address, "udp/"))
	return newUDP(t, conn, err)
}

// ListenUDP binds an address, or with "" a [FreeAddr].
func ListenUDP(t testing.TB, address string) *UDP {
	t.Helper()
	if address == "" {
		address = FreeAddr(t)
	}
	conn, err := net.ListenPacket("udp", address)
	return newUDP(t, conn, err)
}

// ServeUDP runs a server on a free UDP address, given the content of its block.
func ServeUDP(t testing.TB, format string, args ...any) (_ *Caddy, address string) {
	t.Helper()
	address = "udp/" + FreeAddr(t)
	return Start(t, Appf("%s {\n%s\n}", address, fmt.Sprintf(format, args...))), address
}

// Send sends each text as a datagram, on a socket from DialUDP.
func (u *UDP) Send(datagrams ...string) {
	u.t.Helper()
	for _, datagram := range datagrams {
		_, err := u.Write([]byte(datagram))
		Must(u.t, err)
	}
}

// SendTo is Send on a socket from ListenUDP.
func (u *UDP) SendTo(to netip.AddrPort, datagrams ...string) {
	u.t.Helper()
	for _, datagram := range datagrams {
		_, err := u.WriteToUDPAddrPort([]byte(datagram), to)
		Must(u.t, err)
	}
}

var datagramBuffers = sync.Pool{New: func() any { return new([1 << 16]byte) }}

// Within waits so long for the next datagram.
func (u *UDP) Within(patience time.Duration) (datagram string, from netip.AddrPort, err error) {
	buffer := datagramBuffers.Get().(*[1 << 16]byte)
	defer datagramBuffers.Put(buffer)
	_ = u.SetReadDeadline(time.Now().Add(patience))
	n, from, err := u.ReadFromUDPAddrPort(buffer[:])
	return string(buffer[:max(n, 0)]), from, err
}

// Receive waits for the next datagram.
func (u *UDP) Receive() (datagram string, from netip.AddrPort) {
	u.t.Helper()
	datagram, from, err := u.Within(Patience)
	Must(u.t, err)
	return datagram, from
}

// Expect fails the test unless these datagrams come next, in order and from one sender, whom it returns.
func (u *UDP) Expect(datagrams ...string) (sender netip.AddrPort) {
	u.t.Helper()
	for i, want := range datagrams {
		got, from := u.Receive()
		if got != want || i > 0 && from != sender {
			u.t.Fatalf("datagram %d is %.40q (%d bytes) from %s; want %.40q (%d bytes) from %s", i+1, got, len(got), from, want, len(want), sender)
		}
		sender = from
	}
	return sender
}

// Ask sends a datagram and returns the next that comes.
func (u *UDP) Ask(datagram string) string {
	u.t.Helper()
	u.Send(datagram)
	answer, _ := u.Receive()
	return answer
}

// AskUntil repeats a datagram until it gets the answer that is wanted, for a path that may lose some meanwhile.
func (u *UDP) AskUntil(datagram, want string) {
	u.t.Helper()
	Eventually(u.t, fmt.Sprintf("the answer %q", want), func() bool {
		_, _ = u.Write([]byte(datagram))
		got, _, err := u.Within(50 * time.Millisecond)
		if err != nil && !errors.Is(err, os.ErrDeadlineExceeded) && !errors.Is(err, syscall.ECONNREFUSED) {
			u.t.Fatal(err)
		}
		return err == nil && got == want
	})
}

// A UDPUpstream answers each datagram by itself.
type UDPUpstream struct {
	*UDP
	// Received counts datagrams.
	Received atomic.Int64
}

// AnswerUDP runs an upstream at address, or with "" at a free one.
func AnswerUDP(t testing.TB, address string, answer func(datagram string, from netip.AddrPort) string) *UDPUpstream {
	t.Helper()
	u := &UDPUpstream{UDP: ListenUDP(t, address)}
	go func() {
		for buffer := make([]byte, 1<<16); ; {
			n, from, err := u.ReadFromUDPAddrPort(buffer)
			if err != nil {
				return
			}
			u.Received.Add(1)
			_, _ = u.WriteToUDPAddrPort([]byte(answer(string(buffer[:n]), from)), from)
		}
	}()
	return u
}

// EchoUDP is AnswerUDP with the datagram itself, after a prefix.
func EchoUDP(t testing.TB, address, prefix string) *UDPUpstream {
	t.Helper()
	return AnswerUDP(t, address, func(datagram string, _ netip.AddrPort) string { return prefix + datagram })
}
