//go:build linux

package eventloop_test

import (
	"bytes"
	"encoding/binary"
	"net"
	"net/netip"
	"runtime"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/looptest"
)

// A udpPeer is the other end of a flow, in package net.
type udpPeer struct {
	*net.UDPConn
	t *testing.T
}

func newUDPPeer(t *testing.T, address string) udpPeer {
	t.Helper()
	conn, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.MustParseAddrPort(address)))
	succeed(t, err)
	t.Cleanup(func() { conn.Close() })
	succeed(t, conn.SetReadDeadline(time.Now().Add(looptest.Patience)))
	return udpPeer{conn, t}
}

func (p udpPeer) addr() netip.AddrPort { return p.LocalAddr().(*net.UDPAddr).AddrPort() }

func (p udpPeer) setOption(level, name, value int) {
	raw, err := p.SyscallConn()
	succeed(p.t, err)
	succeed(p.t, raw.Control(func(fd uintptr) { succeed(p.t, unix.SetsockoptInt(int(fd), level, name, value)) }))
}

func (p udpPeer) send(to netip.AddrPort, datagrams ...string) {
	p.t.Helper()
	for _, datagram := range datagrams {
		_, err := p.WriteToUDPAddrPort([]byte(datagram), to)
		succeed(p.t, err)
	}
}

// sendJoined has the kernel cut data into datagrams of the given size.
func (p udpPeer) sendJoined(to netip.AddrPort, data []byte, size int) {
	p.t.Helper()
	control := make([]byte, unix.CmsgSpace(2))
	header := (*unix.Cmsghdr)(unsafe.Pointer(&control[0]))
	header.Level, header.Type = unix.SOL_UDP, unix.UDP_SEGMENT
	header.SetLen(unix.CmsgLen(2))
	binary.NativeEndian.PutUint16(control[unix.CmsgLen(0):], uint16(size))
	_, _, err := p.WriteMsgUDPAddrPort(data, control, to)
	succeed(p.t, err)
}

// expect returns whom the last datagram came from.
func (p udpPeer) expect(datagrams ...string) (from netip.AddrPort) {
	p.t.Helper()
	buffer := make([]byte, 1<<16)
	for i, want := range datagrams {
		n, sender, err := p.ReadFromUDPAddrPort(buffer)
		succeed(p.t, err)
		if from = sender; string(buffer[:n]) != want {
			p.t.Fatalf("datagram %d has %d bytes, %.20q; want %d bytes, %.20q", i, n, buffer[:n], len(want), want)
		}
	}
	return from
}

// failBatchesOfOne stands in for an interface that cannot segment, which recent kernels hide. For the
// rest of the test, on its own thread, sendmmsg fails if it is given one message, as joined datagrams are.
func failBatchesOfOne(t *testing.T, with unix.Errno) {
	runtime.LockOSThread() // never unlocked, so that the thread and its filter end with the test
	const load, skipUnless, answer = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, unix.BPF_JMP | unix.BPF_JEQ, unix.BPF_RET
	const callAt, thirdArgumentAt = 0, 32
	filter := []unix.SockFilter{
		{Code: load, K: callAt},
		{Code: skipUnless, K: unix.SYS_SENDMMSG, Jf: 3},
		{Code: load, K: thirdArgumentAt},
		{Code: skipUnless, K: 1, Jf: 1},
		{Code: answer, K: unix.SECCOMP_RET_ERRNO | uint32(with)},
		{Code: answer, K: unix.SECCOMP_RET_ALLOW},
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	succeed(t, unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
	if _, _, errno := unix.RawSyscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&program))); errno != 0 {
		t.Skipf("this kernel takes no seccomp filter: %v", errno)
	}
}

type onDatagram func(*eventloop.Flow, []byte)

func (f onDatagram) OnDatagram(flow *eventloop.Flow, datagram []byte) { f(flow, datagram) }

func echoFlow(f *eventloop.Flow) { f.SetReceiver(onDatagram((*eventloop.Flow).Send)) }

// A datagramLog is a receiver that keeps what it is given.
type datagramLog struct {
	got    []string
	errors []error
}

func (l *datagramLog) OnDatagram(_ *eventloop.Flow, datagram []byte) {
	l.got = append(l.got, string(datagram))
}

func (l *datagramLog) OnUnreachable(_ *eventloop.Flow, err error) { l.errors = append(l.errors, err) }

func (st *stepper) listenDatagrams(accept func(*eventloop.Flow)) *eventloop.DatagramSocket {
	st.t.Helper()
	socket, err := eventloop.ListenDatagrams(st.loop, "udp", "127.0.0.1:0", accept)
	succeed(st.t, err)
	return socket
}

func (st *stepper) connectFlow(owner eventloop.Owner, to netip.AddrPort) (*eventloop.Flow, *datagramLog) {
	st.t.Helper()
	f, err := eventloop.Dialer{}.ConnectFlow(owner, to)
	succeed(st.t, err)
	log := new(datagramLog)
	f.SetReceiver(log)
	return f, log
}

func (st *stepper) expectDatagrams(log *datagramLog, want ...string) {
	st.t.Helper()
	st.runUntil("the datagrams have come", func() bool { return len(log.got) >= len(want) })
	wantEqual(st.t, log.got, want)
}

// acceptedFlow returns a flow that has no receiver, and holds the datagram "first".
func (st *stepper) acceptedFlow() (f *eventloop.Flow, peer udpPeer) {
	socket := st.listenDatagrams(func(accepted *eventloop.Flow) { f = accepted })
	peer = newUDPPeer(st.t, "127.0.0.1:0")
	peer.send(socket.Addr(), "first")
	st.runUntil("the flow is accepted", func() bool { return f != nil })
	return f, peer
}

// sized returns datagrams of the given sizes that all differ.
func sized(sizes ...int) (datagrams []string) {
	for i, size := range sizes {
		datagrams = append(datagrams, string(bytes.Clone(noise()[i:][:size])))
	}
	return datagrams
}

// relayFlows has each new flow talk to upstream through a dialled one.
func relayFlows(t *testing.T, upstream netip.AddrPort) func(*eventloop.Flow) {
	return func(client *eventloop.Flow) {
		server, err := eventloop.Dialer{}.ConnectFlow(client, upstream)
		if err != nil {
			t.Error(err)
			return
		}
		client.SetReceiver(onDatagram(func(_ *eventloop.Flow, datagram []byte) { server.Send(datagram) }))
		server.SetReceiver(onDatagram(func(_ *eventloop.Flow, datagram []byte) { client.Send(datagram) }))
	}
}
