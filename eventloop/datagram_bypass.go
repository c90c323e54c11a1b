package eventloop

import (
	"net/netip"

	"github.com/caddy-ioloop/ioloop/eventloop/internal/sys"
)

// An Arrival is what is known of a datagram before it has a flow. It is valid until the callback that got it returns.
type Arrival struct {
	socket *DatagramSocket
	path   *sys.Path
}

// RemoteAddr returns the sender's address.
func (a Arrival) RemoteAddr() netip.AddrPort { return a.path.Remote() }

// Control returns the control messages that the kernel gave with the datagram, such as its packet info and ECN bits.
func (a Arrival) Control() []byte { return a.socket.loop.datagrams.delivery.message.Control }

// HasFlow reports whether the sender has a flow that takes input.
func (a Arrival) HasFlow() bool {
	for f := a.socket.flows[hashPath(a.path)]; f != nil; f = f.next {
		if f.path == *a.path {
			return true
		}
	}
	return false
}

// SetBypass is for a socket that another server shares, and does not read itself. The loop shows bypass each datagram
// first, and no flow gets one that it takes. After Close, that server can read the socket as an ordinary one.
func (s *DatagramSocket) SetBypass(bypass func(a Arrival, datagram []byte) (taken bool)) {
	s.bypass = bypass
}

// SendApart has the flows send on a second socket with the same address, so that the other server's options, such as QUIC's
// "don't fragment", do not apply to them. That needs SO_REUSEPORT; after an error they send as before. Call it once, after SetBypass.
func (s *DatagramSocket) SendApart() error {
	fd, err := sys.OpenSender(int(s.reader.fd))
	if err != nil {
		return err
	}
	s.loop.datagrams.out.flush()
	s.sender = int32(fd)
	CallSoon(s.loop, s.readSender)
	return nil
}

// readSender delivers what the kernel gave the second socket between its bind and its connect.
func (s *DatagramSocket) readSender() {
	if s.scope.ended {
		return
	}
	messages, _ := s.loop.datagrams.in.Receive(int(s.sender), &s.own, sys.ReceiveBatchSize)
	for i := range messages {
		s.deliver(&messages[i], s)
	}
	if len(messages) == sys.ReceiveBatchSize {
		CallSoon(s.loop, s.readSender)
	}
}

// Control returns [Arrival.Control] of the flow's first datagram, on a socket with a bypass, until the flow has had a receiver.
func (f *Flow) Control() []byte {
	if f.rare == nil {
		return nil
	}
	return f.rare.control
}
