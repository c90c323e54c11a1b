package eventloop

import (
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop/internal/sys"
	"github.com/caddy-ioloop/ioloop/internal/udphost"
)

// onlyClient is the number of a forwarder's client, if only its first datagram has a header.
const onlyClient = 1

// A forwarder is a peer that speaks for clients, and names them in a header. Each client has flows of its own.
type forwarder struct {
	socket *DatagramSocket
	path   sys.Path
	flows  int

	// It has one of these two: a reader for each datagram's header, or the only header that it sends.
	read   udphost.HeaderReader
	header []byte

	lastActive, idleTimeout time.Duration
	timer                   *Timer // while it has no flow
}

// unwrap returns a datagram's client, or 0 if it names none, and what follows its header.
func (w *forwarder) unwrap(datagram []byte) (client uint64, rest []byte) {
	if w.read == nil {
		w.lastActive = w.socket.loop.clock
		return onlyClient, datagram
	}
	size, client := w.read(datagram)
	return client, datagram[size:]
}

// flowClosed is for a flow that is still in its table. An only header outlasts the flows, since it will not come again.
func (w *forwarder) flowClosed(f *Flow) {
	w.flows--
	w.lastActive = max(w.lastActive, f.lastActive)
	if f.life.table != nil {
		w.idleTimeout = f.life.table.idleTimeout
	}
	switch {
	case w.flows > 0:
	case w.header == nil || len(w.socket.forwarders) > udphost.MaxFlows:
		w.forget()
	default:
		w.forgetWhenIdle()
	}
}

func (w *forwarder) forgetWhenIdle() {
	left := w.idleTimeout - (w.socket.loop.clock - w.lastActive)
	if left > 0 {
		w.timer = CallLater(&w.socket.loop.internal, left, w.forgetWhenIdle)
	} else {
		w.forget()
	}
}

func (w *forwarder) forget() {
	w.timer.Cancel()
	delete(w.socket.forwarders, w.path)
}

// client returns the number of the forwarder's client that the flow is for, or 0.
func (f *Flow) client() uint64 {
	if f.rare == nil {
		return 0
	}
	return f.rare.client
}

func (h *flowHost) UnwrapEach(header []byte, read udphost.HeaderReader) {
	f := (*Flow)(h)
	if f.Closed() {
		return
	}
	_, client := read(header)
	w := f.joinForwarder(client)
	w.read, w.header = read, nil
	f.rare.header = header
	f.sortHeld(false, func(datagram []byte) ([]byte, bool) {
		sender, rest := w.unwrap(datagram)
		return rest, sender == client
	})
}

func (h *flowHost) UnwrapFirst(header []byte) {
	f := (*Flow)(h)
	if f.Closed() {
		return
	}
	w := f.joinForwarder(onlyClient)
	if w.header != nil {
		return
	}
	w.read, w.header = nil, header
	size := len(header)
	f.sortHeld(false, func(datagram []byte) ([]byte, bool) {
		rest := datagram[size:]
		size = 0
		return rest, true
	})
}

// joinForwarder makes the flow that of one client of its peer.
func (f *Flow) joinForwarder(client uint64) *forwarder {
	s := f.home
	w := s.forwarders[f.path]
	if w == nil {
		w = &forwarder{socket: s, path: f.path, lastActive: s.loop.clock, idleTimeout: udphost.IdleTimeout}
		s.forwarders[f.path] = w
	}
	w.flows++
	w.timer.Cancel()

	listed := f.life.listed
	s.unlist(f)
	f.extra().client = client
	if listed {
		s.list(f)
	}
	return w
}

func (h *flowHost) FirstHeader() []byte {
	if w := h.home.forwarders[h.path]; w != nil {
		return w.header
	}
	return nil
}

func (h *socketHost) FirstHeaders() (all []udphost.FirstHeader) {
	for path, w := range h.forwarders {
		if w.header != nil {
			all = append(all, udphost.FirstHeader{
				Remote: path.ZonedRemote(), Local: path.Local(), Bytes: w.header, Idle: h.loop.clock - w.lastActive, IdleTimeout: w.idleTimeout,
			})
		}
	}
	return all
}

func (h *socketHost) ResumeFirstHeaders(all []udphost.FirstHeader) {
	for _, saved := range all {
		path := sys.NewPath(saved.Remote, saved.Local)
		if h.forwarders[path] != nil { // its flow has brought it
			continue
		}
		w := &forwarder{socket: (*DatagramSocket)(h), path: path, header: saved.Bytes, lastActive: h.loop.clock - saved.Idle, idleTimeout: saved.IdleTimeout}
		h.forwarders[path] = w
		w.forgetWhenIdle()
	}
}
