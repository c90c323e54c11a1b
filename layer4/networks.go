package layer4

import (
	"cmp"
	"errors"

	"github.com/caddyserver/caddy/v2"
)

// Networks says which kinds of client can reach a place in the routes.
type Networks uint8

// A server may have both.
const (
	Streams   Networks = 1 << iota // TCP and Unix connections
	Datagrams                      // UDP sessions
)

// NetworksOf returns, in a handler's Provision, the clients that it must be ready for.
func NetworksOf(ctx caddy.Context) Networks { return cmp.Or(scopeOf(ctx).networks, Streams) }

// A DatagramOnlyMatcher says No to every stream, so the handlers of its route need take none.
type DatagramOnlyMatcher interface {
	DatagramMatcher
	MatchesOnlyDatagrams()
}

// narrow leaves out the networks that none of the sets can match, unless that is all of them. It returns the function that undoes that.
func (s *scope) narrow(sets MatcherSets) (undo func()) {
	var matched Networks
	for _, set := range sets {
		possible := Streams | Datagrams
		for _, matcher := range set {
			switch matcher.(type) {
			case DatagramOnlyMatcher:
				possible &^= Streams
			case DatagramMatcher:
			default:
				possible &^= Datagrams
			}
		}
		matched |= possible
	}
	return s.limitTo(matched)
}

func (s *scope) limitTo(networks Networks) (undo func()) {
	outer := s.networks
	s.networks = cmp.Or(outer&networks, outer)
	return func() { s.networks = outer }
}

// asHandler checks that a module can take the clients that will reach it.
func asHandler(module any, networks Networks) (Handler, error) {
	handler, takesStreams := module.(Handler)
	sessionHandler, takesSessions := module.(SessionHandler)
	switch {
	case !takesStreams && !takesSessions:
		return nil, handlerModules.lacksMethod(module)
	case !takesSessions && networks&Datagrams != 0:
		return nil, errors.New("it cannot take UDP sessions; give the udp/ address a server of its own, or put this in a route whose matcher knows only streams")
	case !takesStreams && networks&Streams != 0:
		return nil, errors.New("it takes only UDP sessions; put it in a server whose addresses all start with udp/")
	case !takesStreams:
		return sessionOnly{SessionHandler: sessionHandler}, nil
	}
	return handler, nil
}

// sessionOnly stands in a chain that no stream reaches.
type sessionOnly struct {
	Handler
	SessionHandler
}
