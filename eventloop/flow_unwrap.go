package eventloop

import (
	"bytes"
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

	read   udphost.HeaderReader // nil if no datagram but the first has a header
	header []byte               // the latest
	client uint64               // of that header

	lastActive, idleTimeout time.Duration
	timer                   *Timer // while it has no flow
}

// unwrap returns a datagram's client and what follows its header. One with no header is the latest client's.
func (w *forwarder) unwrap(datagram []byte) (client uint64, rest []byte) {
	w.lastActive = w.socket.loop.clock
	if w.read == nil {
		return onlyClient, datagram
	}
	size, client := w.read(datagram)
	if size > 0 && client != w.client {
		w.header = append(w.header[:0], datagram[:size]...)
		w.client = client
	}
	return w.client, datagram[size:]
}

// flowClosed is for a flow that is still in its table. The header outlasts the flows, since it may not come again.
func (w *forwarder) flowClosed(f *Flow) {
	w.flows--
	w.lastActive = max(w.lastActive, f.lastActive)
	if f.life.table != nil {
		w.idleTimeout = f.life.table.idleTimeout
	}
	switch {
	case w.flows > 0:
	case len(w.socket.forwarders) > udphost.MaxFlows:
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
	w.read = read
	w.unwrap(header)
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
	w.read, w.client = nil, onlyClient
	if w.header != nil {
		return
	}
	w.header = bytes.Clone(header)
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

func (h *flowHost) PeerHeader() []byte {
	if w := h.home.forwarders[h.path]; w != nil {
		return bytes.Clone(w.header)
	}
	return nil
}

func (h *socketHost) PeerHeaders() (all []udphost.PeerHeader) {
	for path, w := range h.forwarders {
		all = append(all, udphost.PeerHeader{
			Remote: path.ZonedRemote(), Local: path.Local(), Bytes: bytes.Clone(w.header), Idle: h.loop.clock - w.lastActive, IdleTimeout: w.idleTimeout,
		})
	}
	return all
}

func (h *socketHost) ResumePeerHeaders(all []udphost.PeerHeader) {
	for _, saved := range all {
		path := sys.NewPath(saved.Remote, saved.Local)
		if w := h.forwarders[path]; w != nil { // its flows have brought it, in any order
			w.unwrap(saved.Bytes)
			continue
		}
		w := &forwarder{socket: (*DatagramSocket)(h), path: path, header: saved.Bytes, lastActive: h.loop.clock - saved.Idle, idleTimeout: saved.IdleTimeout}
		h.forwarders[path] = w
		w.forgetWhenIdle()
	}
}
