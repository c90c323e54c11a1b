package matchers

import (
	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/quicwire"
	"github.com/caddy-ioloop/ioloop/internal/resume"
	"github.com/caddy-ioloop/ioloop/internal/root"
	"github.com/caddy-ioloop/ioloop/internal/tlswire"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/split"
)

func init() {
	resume.Register("quic", new(savedQUIC))
	resume.Register("not quic", new(savedNotQUIC))
}

// savedQUIC is a quicSplitter on its way to another process.
type savedQUIC struct {
	ClientID, FirstID, RetryID, ServerID []byte
	Established, Replied                 bool

	// These are the session's, and are set only once it has had a reply.
	Hello   *tlswire.Hello
	Version quicwire.Version
	Seen    []savedID
}

type savedID struct {
	ID   []byte
	Ours bool
}

// Save implements resume.Part.
func (q *quicSplitter) Save() (resume.State, []*eventloop.Flow) {
	own := *q // the IDs' bytes must not change before they are sent
	saved := &savedQUIC{
		ClientID: own.clientID.Bytes(), FirstID: own.firstID.Bytes(), RetryID: own.retryID.Bytes(), ServerID: own.serverID.Bytes(),
		Established: q.established, Replied: q.ids != nil,
	}
	if q.ids == nil {
		return saved, nil
	}
	if h, ok := q.ids.session.Value(quicKey{}).(*quicHello); ok {
		saved.Hello, saved.Version = &h.Hello, h.version
	}
	for _, seen := range q.ids.seen {
		saved.Seen = append(saved.Seen, savedID{seen.id.Bytes(), seen.ours})
	}
	return saved, nil
}

// Resume implements resume.State.
func (saved *savedQUIC) Resume(_ *root.Root, s *layer4.Session, _ []*eventloop.Flow) error {
	q := &quicSplitter{
		clientID: quicwire.NewID(saved.ClientID), firstID: quicwire.NewID(saved.FirstID),
		retryID: quicwire.NewID(saved.RetryID), serverID: quicwire.NewID(saved.ServerID), established: saved.Established,
	}
	split.Add(s, q)
	if saved.Hello != nil {
		s.SetValue(quicKey{}, &quicHello{*saved.Hello, saved.Version})
	}
	if !saved.Replied {
		return nil
	}
	q.ids = idsOf(s)
	if len(q.ids.seen) == 0 { // or another of the session's splitters has brought them
		for _, seen := range saved.Seen {
			q.ids.add(quicwire.NewID(seen.ID), seen.Ours)
		}
	}
	return nil
}

// savedNotQUIC is not a struct, since gob refuses one with no fields.
type savedNotQUIC bool

// Save implements resume.Part.
func (notQUIC) Save() (resume.State, []*eventloop.Flow) { return new(savedNotQUIC), nil }

// Resume implements resume.State.
func (*savedNotQUIC) Resume(_ *root.Root, s *layer4.Session, _ []*eventloop.Flow) error {
	split.Add(s, notQUIC{})
	return nil
}
