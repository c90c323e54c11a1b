package layer4

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/caddyserver/caddy/v2"
)

const (
	defaultMatchingTimeout = caddy.Duration(3 * time.Second)
	defaultSilence         = caddy.Duration(time.Second)
)

// A Router chooses a connection's handlers. Servers and subroutes each have one.
type Router struct {
	// Routes are tried strictly in order, and one that needs more input is waited for.
	Routes []*Route `json:"routes,omitempty"`

	// MatchingTimeout is how long a matcher may wait for input before the
	// connection is closed. Default: 3s.
	MatchingTimeout caddy.Duration `json:"matching_timeout,omitempty"`

	// OnSilence serves a client that sends nothing while a matcher waits.
	OnSilence *Silence `json:"on_silence,omitempty"`

	outlines []routeOutline // in a server's own Router
}

// A Route is a chain of handlers, and the connections that it is for.
type Route struct {
	// Name stands for the route in logs, metrics and errors. One that is repeated gets #2. Default: the route's number.
	Name string `json:"name,omitempty"`

	// MatchersRaw are sets of matchers. The route is taken if all the matchers of
	// any one set match, or if there are no sets.
	MatchersRaw []caddy.ModuleMap `json:"match,omitempty" caddy:"namespace=ioloop.matchers"`

	// HandlersRaw run in order. If the last passes the connection on, matching goes on with the next route.
	HandlersRaw []json.RawMessage `json:"handle,omitempty" caddy:"namespace=ioloop.handlers inline_key=handler"`

	description string // its name with those of its matchers, for the log
	matchers    MatcherSets
	run         *nameRun // if it is in one
	chain
}

// Silence takes the place of the route with no matcher, for protocols in which the server speaks first.
type Silence struct {
	// After is how long the client must have been silent. It must be under the matching timeout. Default: 1s.
	After caddy.Duration `json:"after,omitempty"`

	// HandlersRaw run in order.
	HandlersRaw []json.RawMessage `json:"handle,omitempty" caddy:"namespace=ioloop.handlers inline_key=handler"`

	chain
}

// A chain is the handlers of a route.
type chain struct {
	steps    []step
	terminal bool
	place    string // as PlaceOf names it
}

// A step is a handler in a chain.
type step struct {
	handler               Handler
	label                 *label
	handle, handleSession any       // its methods, by which a slow one is reported
	final                 *position // if the handler is Terminal
}

// A label is what a client knows of the handler that has it. It does not keep the config alive.
type label struct {
	handler string
	config  context.Context // ends with it
}

// Provision loads the routes and checks them.
func (r *Router) Provision(ctx caddy.Context) error {
	if r.MatchingTimeout < 0 {
		return errors.New("matching_timeout is negative; write for example 3s")
	}
	r.MatchingTimeout = cmp.Or(r.MatchingTimeout, defaultMatchingTimeout)

	s := scopeOf(ctx)
	kept, onward := keptSets{}, s.server.OnwardRules
	names := make([]string, len(r.Routes))
	for i, route := range r.Routes {
		if route == nil {
			return fmt.Errorf("route %d is null; remove it", i+1)
		}
		if strings.ContainsFunc(route.Name, func(char rune) bool { return !unicode.IsPrint(char) }) {
			return fmt.Errorf("route %d: the name %q has a character that cannot be printed; write for example app", i+1, route.Name)
		}
		names[i], route.place = s.nameRoute(route.Name)
		if earlier := kept.shadow(route); earlier > 0 {
			return fmt.Errorf("route %s cannot be reached, because route %s takes all its connections; put it first or remove it", names[i], names[earlier-1])
		}
		if err := route.provision(ctx); err != nil {
			return fmt.Errorf("route %s: %w", names[i], err)
		}
		if route.terminal {
			kept.add(route, i+1)
		} else if len(route.steps) > 0 {
			kept = keptSets{} // its handlers may change what later matchers see
		}
	}
	if r.OnSilence != nil {
		if NetworksOf(ctx) == Datagrams {
			return errors.New("on_silence would never run, because a UDP session begins with a datagram; remove it")
		}
		if err := r.OnSilence.provision(ctx, r.MatchingTimeout); err != nil {
			return fmt.Errorf("on_silence: %w", err)
		}
		if !slices.ContainsFunc(r.Routes, func(route *Route) bool { return len(route.matchers) > 0 }) {
			return errors.New("on_silence would never run, because no route here has a matcher to wait for; make its handlers a route")
		}
	}
	if r.Terminal() {
		s.server.OnwardRules = onward
	}
	indexServerNames(r.Routes)
	for _, route := range r.Routes {
		route.MatchersRaw, route.HandlersRaw = nil, nil
	}
	return nil
}

// Terminal reports whether every connection ends in one of the routes.
func (r *Router) Terminal() bool {
	if len(r.Routes) == 0 || r.OnSilence != nil && !r.OnSilence.terminal {
		return false
	}
	last := r.Routes[len(r.Routes)-1]
	return len(last.matchers) == 0 && last.terminal
}

func (route *Route) provision(ctx caddy.Context) (err error) {
	s := scopeOf(ctx)
	defer s.enterRoute(route.place)()
	names := route.matcherNames()
	s.outline(&route.chain, names)
	route.description = s.route + " (" + strings.Join(names, ", ") + ")"

	rules, onward := s.server.TLSRules, s.server.OnwardRules
	route.matchers, err = LoadMatcherSets(ctx, route.MatchersRaw)
	if err != nil {
		return err
	}
	defer s.narrow(route.matchers)()
	marks := s.marks
	route.steps, route.terminal, err = loadHandlers(ctx, route.HandlersRaw)
	if route.terminal {
		s.marks = marks
		s.server.OnwardRules = onward
	}
	restricts := len(s.server.TLSRules) > len(rules) || len(s.server.OnwardRules) > len(onward)
	if restricts && s.server.Networks != Datagrams && len(route.matchers) > 0 && route.matchers.PredictTLS() == No {
		s.server.TLSRules, s.server.OnwardRules = rules, onward
	}
	return err
}

func (s *Silence) provision(ctx caddy.Context, matchingTimeout caddy.Duration) (err error) {
	_, s.place = scopeOf(ctx).uniqueName("on_silence", "/")
	defer scopeOf(ctx).enterRoute(s.place)()
	scopeOf(ctx).outline(&s.chain, nil)
	s.After = cmp.Or(s.After, defaultSilence)
	if s.After < 0 || s.After >= matchingTimeout {
		return fmt.Errorf("its %v must be above 0 and under matching_timeout, which is %v; change one of them",
			time.Duration(s.After), time.Duration(matchingTimeout))
	}
	defer scopeOf(ctx).limitTo(Streams)()
	server := scopeOf(ctx).server
	rules, onward := server.TLSRules, server.OnwardRules
	s.steps, s.terminal, err = loadHandlers(ctx, s.HandlersRaw)
	server.TLSRules, server.OnwardRules = rules, onward // a TLS client speaks first
	return err
}

func mustMarshal(value any) json.RawMessage {
	encoded, err := json.Marshal(value)
	if err != nil {
		panic(err) // it was decoded from JSON, or made to be encoded
	}
	return encoded
}
