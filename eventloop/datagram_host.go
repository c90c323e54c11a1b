package eventloop

import (
	"net/netip"

	"github.com/caddy-ioloop/ioloop/eventloop/drop"
	"github.com/caddy-ioloop/ioloop/eventloop/internal/sys"
	"github.com/caddy-ioloop/ioloop/internal/udphost"
)

// Host returns the socket's calls for the program that hosts handlers. A handler needs none of them.
func (s *DatagramSocket) Host() udphost.Socket[*Flow] { return (*socketHost)(s) }

type socketHost DatagramSocket

func (h *socketHost) Serve(options udphost.SocketOptions) {
	h.hosted, h.options = true, options
	if options.Fresh {
		h.reader.kernelDrops = 0
	}
}

func (h *socketHost) SetDrops(drops *drop.Counts) { h.drops = drops }

func (h *socketHost) Descriptor() int { return int(h.reader.fd) }

func (h *socketHost) SetReading(on bool) {
	h.stopped = !on
	if !on || h.scope.ended {
		return
	}
	h.reader.readLater(h.loop, (*socketRead)(h))
	if h.sender != h.reader.fd {
		CallSoon(h.loop, (*DatagramSocket)(h).readSender)
	}
}

func (h *socketHost) SendApart() error {
	fd, err := sys.OpenSender(int(h.reader.fd))
	if err != nil {
		return err
	}
	h.loop.datagrams.out.flush()
	h.sender = int32(fd)
	CallSoon(h.loop, (*DatagramSocket)(h).readSender)
	return nil
}

// readSender delivers what the kernel gave the second socket between its bind and its connect.
func (s *DatagramSocket) readSender() {
	if !s.stopped {
		s.readAll(s.sender)
	}
}

// readAll empties a socket to which no more datagrams come.
func (s *DatagramSocket) readAll(fd int32) {
	for more := true; more && !s.scope.ended; {
		messages, _ := s.loop.datagrams.in.Receive(int(fd), &s.own, sys.ReceiveBatchSize)
		s.deliverAll(messages, s)
		more = len(messages) == sys.ReceiveBatchSize
	}
}

func (h *socketHost) LeaveGroup() {
	if !h.scope.ended && sys.LeaveGroup(int(h.reader.fd)) == nil {
		(*DatagramSocket)(h).readAll(h.reader.fd)
	}
}

func (h *socketHost) Flows() (all []*Flow) {
	for l := h.scope.first; l != nil; l = l.next {
		all = append(all, l.dependent.(*Flow))
	}
	return all
}

func (h *socketHost) Resume(state udphost.FlowState) *Flow {
	f := (*DatagramSocket)(h).acceptedFlow(sys.NewPath(state.Remote, state.Local), !state.ReadClosed)
	f.restore(state)
	f.life.began, f.life.established = h.loop.clock-state.Age, state.Established
	return f
}

// arriving is a socket while it delivers a message.
type arriving DatagramSocket

func (a *arriving) message() *sys.Message      { return a.loop.datagrams.delivery.message }
func (a *arriving) RemoteAddr() netip.AddrPort { return a.message().Path.Remote() }
func (a *arriving) Control() []byte            { return a.message().Control }

func (a *arriving) HasFlow() bool {
	path := &a.message().Path
	for f := a.flows[hashPath(path)]; f != nil; f = f.life.next {
		if f.path == *path {
			return true
		}
	}
	return a.forwarders[*path] != nil
}
