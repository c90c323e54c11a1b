package eventloop

import (
	"net/netip"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop/internal/ring"
	"github.com/caddy-ioloop/ioloop/eventloop/internal/sys"
)

// A TCP dial leaves two things for later, because most connections never need them: a packet
// that holds only the handshake's last ACK, and the system calls that turn keepalive on.

const (
	// ackPatience is how long a loop that stays busy waits for data to go with that ACK.
	ackPatience = 500 * time.Microsecond
	// keepAliveDelay is how long a connection may go without keepalive. Its first probe is not due before that.
	keepAliveDelay = 5 * time.Second
)

type dialledStreams struct {
	unacknowledged []*Stream
	since          time.Duration // when the first of them connected
	keepAlive      *Timer
	sourceTurns    int
	spare          ring.Ring[*dial] // for DialFunc
	spent          spentSockets
}

// nextSource returns the index of the local address whose turn it is.
func (d *dialledStreams) nextSource(sources []netip.AddrPort) int {
	turn := d.sourceTurns % len(sources)
	if len(sources) > 1 {
		d.sourceTurns++
	}
	return turn
}

func (l *Loop) finishLater(s *Stream) {
	d := &l.dialled
	if len(d.unacknowledged) == 0 {
		d.since = l.clock
	}
	d.unacknowledged = append(d.unacknowledged, s)

	l.watched.at(s.slot).needsKeepAlive = true
	if d.keepAlive == nil {
		d.keepAlive = CallLater(&l.internal, keepAliveDelay, func() {
			d.keepAlive = nil
			l.startKeepAlives(0)
		})
	}
}

// acknowledgeDials runs before each wait. A server that speaks first hears of its client only with the ACK.
func (l *Loop) acknowledgeDials() {
	d := &l.dialled
	if len(d.unacknowledged) == 0 || l.ready.Len() > 0 && l.clock-d.since < ackPatience {
		return
	}
	for _, s := range d.unacknowledged {
		if s.state != closed && s.bytesOut == 0 {
			sys.Acknowledge(int(s.fd))
		}
	}
	clear(d.unacknowledged)
	d.unacknowledged = d.unacknowledged[:0]
}

// startKeepAlives goes through the table from the given page on, one at a time.
func (l *Loop) startKeepAlives(page int) {
	for i := range l.watched.pages[page] {
		if entry := &l.watched.pages[page][i]; entry.needsKeepAlive {
			entry.needsKeepAlive = false
			sys.KeepAlive(int(entry.watcher.(*Stream).fd))
		}
	}
	if page+1 < len(l.watched.pages) {
		CallSoon(&l.internal, func() { l.startKeepAlives(page + 1) })
	}
}
