package matchers

import (
	"bytes"
	"slices"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/quicwire"
	"github.com/caddy-ioloop/ioloop/layer4"
)

// A quicSplitter tells one connection's datagrams from the others of its client's port, by their
// connection IDs. Only the first few IDs are public: the peers agree on later ones under encryption.
type quicSplitter struct {
	clientID quicwire.ID // to which the server sends
	firstID  quicwire.ID // which the client made up for the server
	retryID  quicwire.ID // which a Retry gave it
	serverID quicwire.ID // which the server chose; its later ones are of the same size

	established bool        // the server has chosen
	ids         *sessionIDs // nil until the first reply
}

// Claim implements split.Splitter.
func (q *quicSplitter) Claim(datagram []byte) eventloop.Claim {
	if quicwire.IsShort(datagram) {
		return q.claimShort(datagram)
	}
	h, _ := quicwire.ParseHeader(datagram)
	switch {
	case len(h.Destination) > 0 && slices.Contains([]quicwire.ID{q.firstID, q.retryID, q.serverID}, quicwire.NewID(h.Destination)):
		return eventloop.Mine
	case q.ids == nil: // a client that has heard nothing has no other ID
		return eventloop.NotMine
	}
	return notQUIC{}.Claim(datagram)
}

func (q *quicSplitter) claimShort(datagram []byte) eventloop.Claim {
	known := q.serverID.Bytes()
	switch {
	case q.established && len(known) > 0 && bytes.HasPrefix(datagram[1:], known):
		return eventloop.Mine
	case q.ids == nil:
		return eventloop.NotMine
	case len(known) == 0 || len(datagram) <= len(known):
		return eventloop.MaybeMine
	}
	return q.ids.claim(quicwire.NewID(datagram[1:][:len(known)]))
}

// Replied implements split.Splitter.
func (q *quicSplitter) Replied(s *layer4.Session, datagram []byte) {
	if q.ids == nil {
		q.ids = idsOf(s)
		if q.established { // it has moved here
			q.ids.add(q.serverID, true)
		}
	}
	if q.established {
		return
	}
	h, ok := quicwire.ParseHeader(datagram)
	switch {
	case !ok || quicwire.NewID(h.Destination) != q.clientID:
	case h.Type == quicwire.Retry:
		q.retryID = quicwire.NewID(h.Source)
	default:
		q.serverID, q.established = quicwire.NewID(h.Source), true
		q.ids.add(q.serverID, true)
	}
}

// notQUIC keeps new connections out of a session, so that each is routed by its own hello.
// An Initial that cannot be opened is a late one of a connection that is already there.
type notQUIC struct{}

func (notQUIC) Claim(datagram []byte) eventloop.Claim {
	if quicwire.CanOpen(datagram) {
		return eventloop.NotMine
	}
	return eventloop.MaybeMine
}

func (notQUIC) Replied(*layer4.Session, []byte) {}
