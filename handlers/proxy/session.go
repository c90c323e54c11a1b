package proxy

import (
	"net"
	"net/netip"
	"sync"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/eventloop/drop"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/split"
	"github.com/caddy-ioloop/ioloop/layer4/upstream/pool"
)

// sessionOptions are what sessions keep of a Handler. They are apart so that a session does not keep its config alive.
type sessionOptions struct {
	responses int // -1 if it is off
	requests  int // 0 if it is off
	watches   *watches
}

// HandleSession implements layer4.SessionHandler.
func (h *Handler) HandleSession(s *layer4.Session) {
	port, err := h.portFor(&s.Client)
	if err != nil {
		s.CloseWith(layer4.CauseRefused, err)
		return
	}
	if h.Responses != nil {
		s.ExpectReplies(uint16(*h.Responses))
	}
	if h.Requests > 0 {
		newSpreader(s, h.sessions, h.pool, port)
		return
	}
	d := newSessionDial(s, h.sessions, port)
	d.search.Start(h.pool, s, split.Preferred(s, h.sessions), d)
}

// A sessionDial finds a session an upstream, and lasts until that upstream's first reply, or for dial_timeout. Nothing else says
// that a UDP upstream is there, so it keeps the first datagram, while that is the only one, for the next if this one refuses.
type sessionDial struct {
	client   *layer4.Session
	options  *sessionOptions
	spreader *spreader // nil without requests
	search   pool.SessionSearch

	untried []netip.AddrPort // of the chosen upstream
	buffer  [2]netip.AddrPort
	link    *flowLink // nil between two upstreams
	timeout *eventloop.Timer

	begun   bool // it has seen the first datagram
	keeping bool
	first   []byte
	watch   *eventloop.Future[struct{}] // fails if the session ends between two upstreams

	onLocated func([]netip.AddrPort, error)
	onTimeout func()
}

// spareSessionDials saves a third of all that a session allocates, which a process with many idle ones seldom collects.
var spareSessionDials sync.Pool

func newSessionDial(s *layer4.Session, options *sessionOptions, port uint16) *sessionDial {
	d, ok := spareSessionDials.Get().(*sessionDial)
	if !ok {
		d = new(sessionDial)
		d.onLocated, d.onTimeout = d.located, d.timedOut
	}
	d.client, d.options, d.search.Port = s, options, port
	return d
}

// Connect implements pool.SessionConnector.
func (d *sessionDial) Connect() {
	if d.spreader != nil {
		if l := d.spreader.links[d.search.Seat()]; l != nil {
			d.search.Cancel()
			d.handOver(l)
			return
		}
	}
	d.search.Locate(d.buffer[:0], d.onLocated)
}

// GiveUp implements pool.SessionConnector.
func (d *sessionDial) GiveUp(cause eventloop.Cause, err error) {
	d.stopWatching()
	d.dropFirst()
	if d.spreader == nil {
		d.client.CloseWith(cause, err)
	} else {
		d.spreader.dialFailed(d, cause, err)
	}
}

func (d *sessionDial) located(addresses []netip.AddrPort, err error) {
	if d.client.Closed() {
		d.search.Cancel()
		return
	}
	d.untried = addresses
	d.tryNextAddress(err)
}

// tryNextAddress goes on to the next upstream, with the latest error, once this one has no address left.
func (d *sessionDial) tryNextAddress(err error) {
	for len(d.untried) > 0 {
		to := d.untried[0]
		d.untried = d.untried[1:]
		if d.spreader == nil && split.Join(d.client, d.options, to) {
			d.search.Cancel()
			return
		}
		server, header, failure := d.search.ConnectFlow(to)
		if failure == nil {
			d.connected(server, header)
			return
		}
		err = failure
	}
	if d.link != nil {
		d.detach()
	}
	if err == nil {
		err = net.InvalidAddrError("the upstream has no address")
	}
	d.search.Refused(err)
}

func (d *sessionDial) connected(server *eventloop.Flow, header []byte) {
	if d.link == nil {
		d.link = &flowLink{client: d.client, dial: d, alone: d.spreader == nil, lease: d.search.Connected(server)}
	} else {
		d.search.Moved(server)
	}
	rules := linkRules{OneWay: d.options.responses == 0, OwnPort: d.search.OnOwnPort()}
	if d.options.responses > 0 {
		rules.Patience = d.search.DialTimeout()
	}
	d.link.use(server, newFlowHeader(header, d.search.HeaderFirst()))
	d.options.watches.add(d.link, rules, d.spreader.ownPool())
	d.timeout = eventloop.CallLater(server, d.search.DialTimeout(), d.onTimeout)
	d.handOver(d.link)
}

// handOver gives a link the first datagram, if that is kept, and the client's further ones.
func (d *sessionDial) handOver(l *flowLink) {
	d.stopWatching()
	switch {
	case !d.keeping:
	case l == d.link:
		l.send(d.first)
	default:
		l.forward(d.first)
	}
	if d.spreader == nil {
		d.client.SetReceiver((*fromClient)(l))
	} else {
		d.spreader.dialled(d, l)
	}
}

// keep is shown each datagram for the upstream.
func (d *sessionDial) keep(datagram []byte) {
	d.keeping, d.begun = !d.begun, true
	if d.keeping {
		d.first = append(d.first[:0], datagram...)
	}
}

func (d *sessionDial) dropFirst() {
	if d.keeping {
		d.keeping = false
		d.client.Drop(drop.Undelivered, 1)
	}
}

// detach gives up the link to an upstream that has refused.
func (d *sessionDial) detach() {
	d.link.release(eventloop.CauseNetworkError)
	if d.spreader == nil {
		d.client.SetReceiver(nil)
	} else {
		d.spreader.remove(d.link)
	}
	d.link = nil
	d.watchClient()
}

// watchClient counts the first datagram as dropped if the session ends before another upstream has it.
func (d *sessionDial) watchClient() {
	if d.watch != nil {
		return
	}
	d.watch = eventloop.NewFuture[struct{}](d.client)
	d.watch.AddDoneCallback(func(_ struct{}, err error) {
		if err != nil {
			d.dropFirst()
		}
	})
}

func (d *sessionDial) stopWatching() {
	if d.watch != nil {
		d.watch.SetResult(struct{}{})
		d.watch = nil
	}
}

func (d *sessionDial) refused(server *eventloop.Flow, err error) {
	if !d.keeping {
		d.client.Drop(drop.Undelivered, 1)
	}
	d.link.leaveGroup()
	server.CloseWith(eventloop.CauseNetworkError, err)
	d.tryNextAddress(refusalOf(server, err))
}

func refusalOf(server *eventloop.Flow, err error) error {
	return &net.OpError{Op: "dial", Net: "udp", Addr: net.UDPAddrFromAddrPort(server.RemoteAddr()), Err: err}
}

// timedOut takes it that an upstream that has not refused for so long has the datagrams, unless it owes a reply.
func (d *sessionDial) timedOut() {
	if d.options.responses <= 0 {
		d.search.Served()
	}
	d.end()
}

func (d *sessionDial) answered(from netip.Addr) {
	d.search.Answered(from)
	d.end()
}

// end is for a dial that has a link.
func (d *sessionDial) end() {
	d.timeout.Cancel()
	d.link.dial = nil
	*d = sessionDial{first: d.first[:0], onLocated: d.onLocated, onTimeout: d.onTimeout}
	spareSessionDials.Put(d)
}
