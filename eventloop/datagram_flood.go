package eventloop

import (
	"net/netip"
	"slices"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop/internal/sys"
)

// A socket's peers share its receive buffer, and the kernel drops whatever comes when that is full. So once it has overflowed,
// the heaviest senders are blocked in the kernel whenever it is half full. The other half is left to everybody else.

const (
	// floodMemory is how long after the last drop a socket counts as flooded.
	floodMemory = 10 * time.Second
	// longestBlock ends a block that does not empty the buffer, or that no read follows.
	longestBlock = 100 * time.Millisecond
	// messageOverhead is about what the kernel charges to the buffer for a message, besides its data.
	messageOverhead = 1024
)

// A flood is the state of a socket that has overflowed lately.
type flood struct {
	lastDrop     time.Duration
	byPort, byIP heavySenders
	block        *Timer // while senders are blocked
}

// limitFlood is shown each batch that a busy socket has read, and what countDrops said after it.
func (s *DatagramSocket) limitFlood(messages []sys.Message, buffer sys.ReceiveBuffer) {
	switch dropped := buffer.Drops > 0; {
	case dropped && s.flood == nil:
		s.flood = &flood{lastDrop: s.loop.clock}
	case dropped:
		s.flood.lastDrop = s.loop.clock
	case s.flood == nil:
		return
	case s.loop.clock-s.flood.lastDrop > floodMemory:
		s.unblock()
		s.flood = nil
		return
	}
	f := s.flood
	for i := range messages {
		sender, size := messages[i].Path.Remote(), len(messages[i].Data)+messageOverhead
		f.byPort.add(sender, size, buffer.Size)
		f.byIP.add(netip.AddrPortFrom(sender.Addr(), 0), size, buffer.Size)
	}
	switch {
	case buffer.Used <= buffer.Size/8:
		s.unblock()
	case buffer.Used > buffer.Size/2 && f.block == nil:
		s.blockHeaviest()
	}
}

func (s *DatagramSocket) blockHeaviest() {
	var room [sys.MaxBlockedSenders]netip.AddrPort
	senders := s.flood.byPort.heaviest(room[:0])
	if senders == nil {
		senders = s.flood.byIP.heaviest(room[:0])
	}
	if senders != nil {
		sys.BlockSenders(int(s.reader.fd), senders)
		s.flood.block = CallLater(&s.loop.internal, longestBlock, s.unblock)
	}
}

func (s *DatagramSocket) unblock() {
	if f := s.flood; f != nil && f.block != nil {
		f.block.Cancel()
		f.block = nil
		sys.UnblockSenders(int(s.reader.fd))
		if s.reader.countDrops(s).Drops > 0 {
			f.lastDrop = s.loop.clock
		}
	}
}

// heavySenders finds who has sent most, in fixed memory, by the method of Misra and Gries. A count is never too high.
type heavySenders struct {
	senders [sys.MaxBlockedSenders]netip.AddrPort
	counts  [sys.MaxBlockedSenders]int
	total   int
}

// add halves all counts when their total passes window, so that the past fades.
func (h *heavySenders) add(sender netip.AddrPort, size, window int) {
	if h.total > window {
		h.total /= 2
		for i := range h.counts {
			h.counts[i] /= 2
		}
	}
	h.total += size
	least := 0
	for i := range h.senders {
		if h.senders[i] == sender {
			h.counts[i] += size
			return
		}
		if h.counts[i] < h.counts[least] {
			least = i
		}
	}
	cancelled := min(h.counts[least], size)
	for i := range h.counts {
		h.counts[i] -= cancelled
	}
	if size > cancelled {
		h.senders[least], h.counts[least] = sender, size-cancelled
	}
}

// heaviest appends those that have sent at least a quarter as much as the first. It returns nil unless they have sent most of all.
func (h *heavySenders) heaviest(senders []netip.AddrPort) []netip.AddrPort {
	most, sum := slices.Max(h.counts[:]), 0
	for i, count := range h.counts {
		if count > most/4 {
			senders, sum = append(senders, h.senders[i]), sum+count
		}
	}
	if sum <= h.total/2 {
		return nil
	}
	return senders
}
