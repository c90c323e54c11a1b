package sharedport

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"sync"
	"time"

	"golang.org/x/net/ipv4"
)

const (
	// These bound what waits for the sites, as a socket's receive buffer would.
	maxBacklogBytes     = 4 << 20
	maxBacklogDatagrams = 16 << 10

	keptBacklogBytes = 256 << 10 // of the storage that a burst has left
)

// A sitesConn is a shared socket as quic-go sees it. It sends on the socket itself, with all
// its offload. quic-go reads only by ReadBatch, which yields what the loop has queued.
type sitesConn struct {
	*net.UDPConn
	direct  *ipv4.PacketConn
	clients siteClients
	closed  func()

	mu      sync.Mutex
	changed sync.Cond
	queued  bool // a loop reads the socket, or is about to
	filling backlog

	// Only quic-go's reader touches these.
	reading  backlog
	next, at int // in its datagrams and its bytes
}

// A backlog is datagrams, each followed by its control messages.
type backlog struct {
	datagrams []queuedDatagram
	bytes     []byte
}

type queuedDatagram struct {
	peer              netip.AddrPort
	size, controlSize int
}

// newSitesConn calls closed once it finds that Caddy has closed the socket, which it does behind the wrapper's back.
func newSitesConn(socket *net.UDPConn, closed func()) *sitesConn {
	c := &sitesConn{UDPConn: socket, direct: ipv4.NewPacketConn(socket), closed: closed, queued: true}
	c.changed.L = &c.mu
	return c
}

// setQueued chooses between the queue and the socket.
func (c *sitesConn) setQueued(queued bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if queued && !c.queued {
		_ = c.SetReadDeadline(time.Now()) // ends a read of the socket
	}
	c.queued = queued
	c.changed.Signal()
}

// enqueue copies a datagram, and reports whether there was room.
func (c *sitesConn) enqueue(peer netip.AddrPort, datagram, control []byte) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	b := &c.filling
	if len(b.bytes) >= maxBacklogBytes || len(b.datagrams) >= maxBacklogDatagrams {
		return false
	}
	b.datagrams = append(b.datagrams, queuedDatagram{peer, len(datagram), len(control)})
	b.bytes = append(append(b.bytes, datagram...), control...)
	c.changed.Signal()
	return true
}

// awaitBacklog takes all that is queued at once, so that the loop seldom meets the lock held. It reports false if no loop reads the socket.
func (c *sitesConn) awaitBacklog() bool {
	spare := backlog{c.reading.datagrams[:0], c.reading.bytes[:0]}
	if cap(spare.bytes) > keptBacklogBytes {
		spare = backlog{}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.queued && len(c.filling.datagrams) == 0 {
		c.changed.Wait()
	}
	c.reading, c.filling, c.next, c.at = c.filling, spare, 0, 0
	return len(c.reading.datagrams) > 0
}

// ReadBatch is the method that keeps quic-go from reading the descriptor.
func (c *sitesConn) ReadBatch(messages []ipv4.Message, flags int) (n int, err error) {
	for c.next == len(c.reading.datagrams) && !c.awaitBacklog() {
		n, err = c.direct.ReadBatch(messages, flags)
		if errors.Is(err, net.ErrClosed) {
			c.closed()
		}
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return n, err
		}
		_ = c.SetReadDeadline(time.Time{})
	}
	for n = 0; n < len(messages) && c.next < len(c.reading.datagrams); n++ {
		m, d, rest := &messages[n], c.reading.datagrams[c.next], c.reading.bytes[c.at:]
		m.Addr = net.UDPAddrFromAddrPort(d.peer)
		m.N, m.NN = copy(m.Buffers[0], rest[:d.size]), copy(m.OOB, rest[d.size:][:d.controlSize])
		c.next, c.at = c.next+1, c.at+d.size+d.controlSize
	}
	return n, nil
}

// WriteMsgUDP is how quic-go sends.
func (c *sitesConn) WriteMsgUDP(datagrams, control []byte, to *net.UDPAddr) (n, controlSize int, err error) {
	c.clients.sent(to.AddrPort(), datagrams)
	return c.UDPConn.WriteMsgUDP(datagrams, control, to)
}
