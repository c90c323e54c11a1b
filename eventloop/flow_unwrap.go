package eventloop

import (
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop/internal/sys"
	"github.com/caddy-ioloop/ioloop/internal/udphost"
)

// A forwarder is a peer that speaks for many clients, and names them in a header. Each client has flows of its own.
type forwarder struct {
	socket *DatagramSocket
	path   sys.Path
	read   udphost.HeaderReader

	header []byte // the latest
	client uint64 // of that
	heard  time.Duration
	flows  int
	timer  *Timer
}

// unwrap returns a datagram's client and what follows its header.
func (w *forwarder) unwrap(datagram []byte) (client uint64, rest []byte) {
	w.heard = w.socket.loop.clock
	size, client := w.read(datagram)
	if size > 0 && client != w.client {
		w.header, w.client = append(w.header[:0], datagram[:size]...), client
	}
	return w.client, datagram[size:]
}

// check forgets a forwarder that has no flow and has been silent for long.
func (w *forwarder) check() {
	wait := udphost.IdleTimeout
	if w.flows == 0 {
		wait -= w.socket.loop.clock - w.heard
	}
	if wait > 0 {
		w.timer = CallLater(&w.socket.loop.internal, wait, w.check)
	} else {
		w.forget()
	}
}

func (w *forwarder) forget() {
	w.timer.Cancel()
	delete(w.socket.forwarders, w.path)
}

func (w *forwarder) flowClosed() {
	w.flows--
	if w.flows == 0 && len(w.socket.forwarders) > udphost.MaxFlows {
		w.forget()
	}
}

// client returns the number of the forwarder's client that the flow is for, or 0.
func (f *Flow) client() uint64 {
	if f.rare == nil {
		return 0
	}
	return f.rare.client
}

func (h *flowHost) Unwrap(header []byte, read udphost.HeaderReader) {
	f, s := (*Flow)(h), h.home
	if f.Closed() {
		return
	}
	w := s.forwarders[f.path]
	if w == nil {
		w = &forwarder{socket: s, path: f.path, read: read, heard: s.loop.clock}
		s.forwarders[f.path] = w
		w.check()
	}
	w.flows++
	client, _ := w.unwrap(header)

	listed := f.life.listed
	s.unlist(f)
	f.extra().client, f.extra().header = client, header
	if listed {
		s.list(f)
	}
	f.sortHeld(false, func(datagram []byte) ([]byte, bool) {
		sender, rest := w.unwrap(datagram)
		return rest, sender == client
	})
}

func (h *flowHost) LatestHeader() []byte {
	if w := h.home.forwarders[h.path]; w != nil {
		return w.header
	}
	return nil
}
