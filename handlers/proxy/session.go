package proxy

import (
	"cmp"
	"net"
	"net/netip"
	"sync"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/split"
	"github.com/caddy-ioloop/ioloop/layer4/upstream"
)

// sessionOptions are what sessions keep of a Handler. They are apart so that a session does not keep its config alive.
type sessionOptions struct {
	responses *int
}

// HandleSession implements layer4.SessionHandler.
func (h *Handler) HandleSession(s *layer4.Session) {
	port, err := h.portFor(&s.Client)
	if err != nil {
		s.CloseWith(layer4.CauseRefused, err)
		return
	}
	d, ok := spareSessionDials.Get().(*sessionDial)
	if !ok {
		d = new(sessionDial)
		d.onLocated, d.onTimeout = d.located, d.stopKeeping
	}
	if d.client, d.options = s, h.sessions; h.Responses != nil {
		s.ExpectReplies(uint16(*h.Responses))
	}
	d.search.Port = port
	d.search.Start(h.pool, s, split.Preferred(s, h.sessions), d)
}

// A sessionDial finds a session an upstream, and lasts until that upstream's first reply. Nothing else
// says that a UDP upstream is there, so it keeps the first datagram, while that is the only one, for the next if this one refuses.
type sessionDial struct {
	client  *layer4.Session
	options *sessionOptions
	search  upstream.SessionSearch

	untried []netip.AddrPort // of the chosen upstream
	buffer  [2]netip.AddrPort
	link    *flowLink // nil between two upstreams

	sent    []byte           // nil unless the first datagram is kept
	begun   bool             // the client has sent a datagram
	keeping *eventloop.Timer // while sent takes more
	watched bool             // the session's close calls abandoned

	onLocated func([]netip.AddrPort, error)
	onTimeout func()
}

// spareSessionDials saves a third of all that a session allocates, which a process with many idle ones seldom collects.
var spareSessionDials sync.Pool

// Connect implements upstream.SessionConnector.
func (d *sessionDial) Connect() { d.search.Locate(d.buffer[:0], d.onLocated) }

// GiveUp implements upstream.SessionConnector.
func (d *sessionDial) GiveUp(cause eventloop.Cause, err error) { d.client.CloseWith(cause, err) }

func (d *sessionDial) located(addresses []netip.AddrPort, err error) {
	if d.untried = addresses; d.client.Closed() {
		d.search.Cancel()
	} else {
		d.tryNextAddress(err)
	}
}

// tryNextAddress goes on to the next upstream, with the latest error, once this one has no address left.
func (d *sessionDial) tryNextAddress(err error) {
	for len(d.untried) > 0 {
		to := d.untried[0]
		if d.untried = d.untried[1:]; split.Join(d.client, d.options, to) {
			d.search.Cancel()
			return
		}
		server, header, failure := d.search.ConnectFlow(to)
		if err = failure; err == nil {
			d.connected(server, header)
			return
		}
	}
	if l := d.link; l != nil {
		d.link = nil
		d.client.SetReceiver(nil)
		l.release(eventloop.CauseNetworkError)
		if !d.watched {
			d.watched = true
			d.client.OnClose(d.abandoned)
		}
	}
	d.search.Refused(cmp.Or(err, error(net.InvalidAddrError("the upstream has no address"))))
}

func (d *sessionDial) connected(server *eventloop.Flow, header []byte) {
	if d.link == nil {
		d.link = &flowLink{client: d.client, dial: d, checked: d.search.Checked()}
		d.link.lease = d.search.Connected(server.RemoteAddr().Addr())
		d.client.SetReceiver((*fromClient)(d.link))
	}
	d.link.use(server, header, d.search.HeaderFirst())
	if d.sent != nil {
		d.link.send(d.sent)
	}
	d.keeping.Cancel()
	d.keeping = eventloop.CallLater(server, d.search.DialTimeout(), d.onTimeout)
}

// abandoned counts what a session had kept, if it has ended between two upstreams.
func (d *sessionDial) abandoned(eventloop.Cause, error) {
	if d.link == nil && d.sent != nil {
		d.client.Drop(eventloop.DropUndelivered, 1)
	}
}

func (d *sessionDial) keep(datagram []byte) {
	d.sent = nil
	if d.keeping != nil && !d.begun {
		d.sent = append([]byte{}, datagram...)
	}
	d.begun = true
}

// stopKeeping takes it that an upstream that has been silent for so long, and has not refused, has the datagrams.
func (d *sessionDial) stopKeeping() {
	d.keeping = nil
	d.sent = nil
	d.search.Served()
}

func (d *sessionDial) refused(server *eventloop.Flow, err error) {
	if d.sent == nil {
		d.client.Drop(eventloop.DropUndelivered, 1)
	}
	d.link.server = nil
	server.CloseWith(eventloop.CauseNetworkError, err)
	d.tryNextAddress(&net.OpError{Op: "dial", Net: "udp", Addr: net.UDPAddrFromAddrPort(server.RemoteAddr()), Err: err})
}

func (d *sessionDial) answered(from netip.Addr) {
	d.search.Answered(from)
	d.keeping.Cancel()
	d.sent = nil
	watched := d.watched
	if *d = (sessionDial{onLocated: d.onLocated, onTimeout: d.onTimeout}); !watched {
		spareSessionDials.Put(d)
	}
}
