package proxy

import (
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/resume"
	"github.com/caddy-ioloop/ioloop/internal/root"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/upstream/pool"
)

func init() { resume.Register("proxy", new(savedSession)) }

// A savedSession is a session's links on their way to another process.
type savedSession struct {
	Links []savedLink

	// These are for a session with requests.
	Requests, Responses, Left int
	Port                      uint16
	Outdated                  bool

	pool    *pool.Pool
	watches *watches
}

type savedLink struct {
	Lease        pool.SavedLease
	Rules        linkRules
	Header       *flowHeader
	Heard, Asked time.Duration // how long ago
	Asking       bool
	Current      bool
}

func (l *flowLink) save() savedLink {
	now := l.server.Host().Now()
	saved := savedLink{Lease: l.lease.Save(), Rules: l.group.linkRules, Header: l.header, Heard: now - l.heardAt, Asking: l.askedAt != 0}
	if saved.Asking {
		saved.Asked = now - l.askedAt
	}
	return saved
}

// Save implements resume.Part.
func (c *fromClient) Save() (resume.State, []*eventloop.Flow) {
	if c.server == nil || c.server.Closed() {
		return nil, nil
	}
	return &savedSession{Links: []savedLink{(*flowLink)(c).save()}}, []*eventloop.Flow{c.server}
}

// Save implements resume.Part.
func (sp *spreader) Save() (_ resume.State, flows []*eventloop.Flow) {
	saved := &savedSession{
		Requests: sp.options.requests, Responses: sp.options.responses, Left: sp.left, Port: sp.port, Outdated: sp.pool == nil || sp.pool.Replaced(),
	}
	for _, l := range sp.links {
		if !l.server.Closed() {
			link := l.save()
			link.Current = l == sp.current
			saved.Links, flows = append(saved.Links, link), append(flows, l.server)
		}
	}
	if len(flows) == 0 {
		return nil, nil
	}
	return saved, flows
}

// Prepare implements resume.Preparer.
func (saved *savedSession) Prepare(r *root.Root) {
	saved.watches = watchesOf(r)
	for i := range saved.Links {
		saved.pool = pool.Of(r).FindSeat(&saved.Links[i].Lease)
	}
}

// Resume implements resume.State.
func (saved *savedSession) Resume(_ *root.Root, s *layer4.Session, flows []*eventloop.Flow) error {
	var sp *spreader
	if saved.Requests > 0 {
		if saved.Outdated || saved.pool == nil {
			saved.pool = nil
			s.CloseRead()
		}
		sp = newSpreader(s, &sessionOptions{saved.Responses, saved.Requests, saved.watches}, saved.pool, saved.Port)
		sp.left = saved.Left
	}
	for i, one := range saved.Links {
		l := &flowLink{client: s, alone: sp == nil, lease: one.Lease.Resume(flows[i])}
		l.use(flows[i], one.Header)
		if one.Asking {
			l.askedAt = l.heardAt - one.Asked
		}
		if one.Rules.Patience > 0 {
			l.ignoredAt = l.askedAt
		}
		l.heardAt -= one.Heard
		saved.watches.add(l, one.Rules, sp.ownPool())
		if sp == nil {
			s.SetReceiver((*fromClient)(l))
			continue
		}
		sp.links[l.lease.Seat()] = l
		if one.Current {
			sp.current = l
		}
	}
	return nil
}
