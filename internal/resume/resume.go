// Package resume lets a UDP session go on in the next process after an upgrade. It does so only if its receiver
// and each of its filters is a [Part]: without one of them it would be another session, perhaps past a limit.
package resume

import (
	"encoding/gob"
	"slices"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/root"
	"github.com/caddy-ioloop/ioloop/layer4"
)

// A Part is what one module has left on a session.
type Part interface {
	// Save describes the part, and names the dialled flows that go with it. It changes nothing. A nil state keeps the session here.
	Save() (State, []*eventloop.Flow)
}

// A State is a saved [Part]. Its exported fields travel, and its type must be registered.
type State interface {
	// Resume leaves the part on a new session, on that session's loop. The flows are the saved ones, in their order.
	Resume(r *root.Root, s *layer4.Session, flows []*eventloop.Flow) error
}

// A Preparer is a [State] with work that a loop may not do, such as taking a lock. Prepare is called before Resume.
type Preparer interface{ Prepare(r *root.Root) }

// Prepare calls that of a state that has one.
func Prepare(r *root.Root, state State) {
	if p, ok := state.(Preparer); ok {
		p.Prepare(r)
	}
}

// Register names a type of State. Call it from init. A release that changes what the fields mean gives it another name.
func Register(name string, sample State) { gob.RegisterName(name, sample) }

type partsKey struct{}

type added struct {
	parts   []Part
	filters int
}

// Add records a part that is not the session's receiver, and how many filters it has added.
func Add(s *layer4.Session, part Part, filters int) {
	a, ok := s.Value(partsKey{}).(*added)
	if !ok {
		a = new(added)
		s.SetValue(partsKey{}, a)
	}
	a.parts, a.filters = append(a.parts, part), a.filters+filters
}

// Parts returns all of a session's, in the order of its handlers, or nil if something on it is not a Part.
func Parts(s *layer4.Session) []Part {
	a, ok := s.Value(partsKey{}).(*added)
	if !ok {
		a = new(added)
	}
	last, ok := s.Receiver().(Part)
	if !ok || a.filters != s.Host().Filters() {
		return nil
	}
	return append(slices.Clip(a.parts), last)
}
