package matchers

import (
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/quicwire"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/split"
)

// This file follows a QUIC connection to which a NAT has given a new port, by the ID that it was using.

const (
	// maxKnownIDs bounds the table. When it is full no ID is added, so a flood displaces none that is in use.
	maxKnownIDs = 1 << 18
	// minKnownID leaves out IDs so short that other traffic would have them by chance.
	minKnownID = 4

	idsPerSession = 8
	// idInterval bounds the work for a port that shows more IDs than that in turn.
	idInterval = 100 * time.Millisecond
)

// A knownID says where a connection went. It stays in the table for as long as a session holds it.
type knownID struct {
	id       quicwire.ID
	hello    *quicHello
	upstream netip.AddrPort
	holders  atomic.Int32
}

// An idTable is shared by all loops, since a client's new port may belong to any.
type idTable struct {
	entries sync.Map // of quicwire.ID to *knownID
	count   atomic.Int32
	sizes   atomic.Uint32 // a bit for each size of ID, which a short header does not give
}

var knownIDs idTable

func (t *idTable) get(id quicwire.ID) *knownID {
	entry, _ := t.entries.Load(id)
	known, _ := entry.(*knownID)
	return known
}

func (t *idTable) find(datagram []byte) *knownID {
	if !quicwire.IsShort(datagram) {
		return nil
	}
	for size, sizes := min(quicwire.MaxID, len(datagram)-1), t.sizes.Load(); size >= minKnownID; size-- {
		if sizes&(1<<size) == 0 {
			continue
		}
		if known := t.get(quicwire.NewID(datagram[1:][:size])); known != nil {
			return known
		}
	}
	return nil
}

// hold returns nil if the ID is not kept. An entry is never replaced, so nobody can redirect a connection by repeating its ID.
func (t *idTable) hold(id quicwire.ID, hello *quicHello, upstream netip.AddrPort) *knownID {
	if len(id.Bytes()) < minKnownID || t.count.Load() >= maxKnownIDs {
		return nil
	}
	known := &knownID{id: id, hello: hello, upstream: upstream}
	known.holders.Store(1)
	entry, taken := t.entries.LoadOrStore(id, known)
	if !taken {
		t.count.Add(1)
		t.sizes.Or(1 << len(id.Bytes()))
		return known
	}
	known = entry.(*knownID)
	for holders := known.holders.Load(); holders > 0; holders = known.holders.Load() {
		if known.holders.CompareAndSwap(holders, holders+1) {
			return known
		}
	}
	return nil
}

func (t *idTable) release(known *knownID) {
	if known != nil && known.holders.Add(-1) == 0 {
		t.entries.Delete(known.id)
		t.count.Add(-1)
	}
}

// sessionIDs are the IDs that a session has seen lately, of however many connections, oldest first.
type sessionIDs struct {
	session *layer4.Session
	seen    []seenID
	changed time.Time
}

type seenID struct {
	id    quicwire.ID
	ours  bool // and not perhaps of another session of the port
	known *knownID
}

type sessionIDsKey struct{}

func idsOf(s *layer4.Session) *sessionIDs {
	ids, ok := s.Value(sessionIDsKey{}).(*sessionIDs)
	if !ok {
		ids = &sessionIDs{session: s}
		s.SetValue(sessionIDsKey{}, ids)
		s.OnClose(func(eventloop.Cause, error) {
			for _, seen := range ids.seen {
				knownIDs.release(seen.known)
			}
		})
	}
	return ids
}

func (ids *sessionIDs) add(id quicwire.ID, ours bool) {
	if ids.session.Closed() {
		return
	}
	if len(ids.seen) == idsPerSession {
		knownIDs.release(ids.seen[0].known)
		ids.seen = append(ids.seen[:0], ids.seen[1:]...)
	}
	seen := seenID{id: id, ours: ours}
	if hello, ok := ids.session.Value(quicKey{}).(*quicHello); ok && ours {
		seen.known = knownIDs.hold(id, hello, split.Upstream(ids.session))
	}
	ids.seen, ids.changed = append(ids.seen, seen), time.Now()
}

// claim is for an ID that the handshake did not show. It is surely the session's if its port has no other.
func (ids *sessionIDs) claim(id quicwire.ID) eventloop.Claim {
	i := slices.IndexFunc(ids.seen, func(seen seenID) bool { return seen.id == id })
	switch {
	case i >= 0 && ids.seen[i].ours:
		return eventloop.Mine
	case i >= 0:
		return eventloop.MaybeMine
	}
	if known := knownIDs.get(id); known != nil && known.upstream != split.Upstream(ids.session) {
		return eventloop.NotMine // its connection is elsewhere, or has just been given this port
	}
	if len(ids.seen) < idsPerSession || time.Since(ids.changed) > idInterval {
		ids.add(id, len(ids.session.Host().Siblings()) == 0)
	}
	return eventloop.MaybeMine
}
