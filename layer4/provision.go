package layer4

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/caddyserver/caddy/v2"
)

// ServerInfo is what a server and the modules in its routes tell each other while they are provisioned.
type ServerInfo struct {
	// Name is set by the host.
	Name string
	// Networks is too.
	Networks Networks
	// Logged is too: the placeholders that it reads when a client has gone, which some route must provide.
	Logged Template
	// App is set by a host that has no Caddy config, as in a unit test.
	App App
	// TLSRules are the restrictions, from [Restrict], that can apply to a TLS client.
	TLSRules []string
	// OnwardRules are those, from [RestrictOnward], that can apply to a TLS client or a session that no route keeps.
	OnwardRules []string

	forwarders []func(peer netip.Addr) bool
}

// ProvisionServer is [Router.Provision] for the routes of a whole server.
func (Host) ProvisionServer(ctx caddy.Context, r *Router, info *ServerInfo) error {
	s := newScope(info)
	if err := r.Provision(ctx.WithValue(scopeKey{}, s)); err != nil {
		return err
	}
	r.outlines = s.outlines
	for _, part := range info.Logged {
		if part.Source != nil && !part.isAmong(s.provided) {
			return fmt.Errorf("log_append: {%s} can have no value on this server; it needs %s", part.Name, part.Source.Providers)
		}
	}
	return nil
}

// PlaceOf returns, in a module's Provision, the names of its server and of its route.
// The route's is unique in its server: "app", say, or "app/inner" for a route of a subroute.
func PlaceOf(ctx caddy.Context) (server, route string) {
	s := scopeOf(ctx)
	return s.server.Name, s.route
}

// A scope follows the provisioning of one server's modules, which happens in the order of the config.
type scope struct {
	server   *ServerInfo
	route    string
	routesIn map[string]int // how many each route has inside it
	uses     map[string]int // of each whole name
	networks Networks
	life     context.Context // see lifetime
	loading  []namespace     // the modules being provisioned, outermost first

	provided []Part // with no Name, for all of a source
	required []Part
	marks    []any // of Precede
	outlines []routeOutline
}

type scopeKey struct{}

func newScope(server *ServerInfo) *scope {
	return &scope{server: server, networks: server.Networks, routesIn: map[string]int{}, uses: map[string]int{}}
}

func scopeOf(ctx caddy.Context) *scope {
	if s, ok := ctx.Value(scopeKey{}).(*scope); ok {
		return s
	}
	return newScope(new(ServerInfo))
}

// lifetime returns a context that ends with the config. Unlike the config's own, it refers to none of its modules.
func (s *scope) lifetime(config caddy.Context) context.Context {
	if s.life == nil {
		life, end := context.WithCancel(context.Background())
		context.AfterFunc(config, end)
		s.life = life
	}
	return s.life
}

// nameRoute names the next route inside the current one. One that was given no name gets its number there.
func (s *scope) nameRoute(given string) (own, whole string) {
	s.routesIn[s.route]++
	if given == "" {
		return s.uniqueName(strconv.Itoa(s.routesIn[s.route]), ".")
	}
	return s.uniqueName(given, "/")
}

// uniqueName returns a name, with #2 or more if it is taken, by itself and behind the current route's.
func (s *scope) uniqueName(name, separator string) (own, whole string) {
	prefix := ""
	if s.route != "" {
		prefix = s.route + separator
	}
	own = name
	for s.uses[prefix+own] > 0 {
		s.uses[prefix+name]++
		own = name + "#" + strconv.Itoa(s.uses[prefix+name])
	}
	s.uses[prefix+own] = 1
	return own, prefix + own
}

// enterRoute returns the function that leaves it.
func (s *scope) enterRoute(whole string) (leave func()) {
	outer := s.route
	s.route = whole
	return func() { s.route = outer }
}

// Provide says, in a module's Provision, that the module gives values to
// the source's placeholders: to those with these whole names, or else to all.
func (source *Source) Provide(ctx caddy.Context, names ...string) {
	s := scopeOf(ctx)
	if len(names) == 0 {
		names = []string{""}
	}
	for _, name := range names {
		s.provided = append(s.provided, Part{Name: name, Source: source})
	}
}

func (p Part) isAmong(provided []Part) bool {
	return slices.ContainsFunc(provided, func(q Part) bool { return q.Source == p.Source && (q.Name == "" || q.Name == p.Name) })
}

// Require says, in a module's Provision, that the module expands the template. The config is then
// refused if nothing before that module provides one of its placeholders.
func (t Template) Require(ctx caddy.Context) {
	s := scopeOf(ctx)
	inMatcher := len(s.loading) > 0 && s.loading[len(s.loading)-1].id == matcherModules.id
	for _, part := range t {
		if inMatcher && strings.HasPrefix(part.Name, "l4.conn.remote_") {
			Restrict(ctx, "depends on the client's address")
		}
		if part.Source == nil {
			continue
		}
		s.required = append(s.required, part)
		if inMatcher && part.Source.AwaitProvides {
			part.Source.Provide(ctx)
		}
	}
}

// RequiredBy is for modules that are provisioned outside any route. It calls provision, and returns the placeholders
// that they require, for each handler that uses them to require in its own place.
func (Host) RequiredBy(ctx caddy.Context, provision func(caddy.Context) error) (Template, error) {
	s := newScope(new(ServerInfo))
	err := provision(ctx.WithValue(scopeKey{}, s))
	return s.required, err
}

// checkRequired waits for the end of an outermost module, since what is inside it may run in another order.
func (s *scope) checkRequired() error {
	if len(s.loading) > 0 {
		return nil
	}
	for _, part := range s.required {
		if !part.isAmong(s.provided) {
			return fmt.Errorf("{%s} can have no value here; put %s before it", part.Name, part.Source.Providers)
		}
	}
	s.required = nil
	return nil
}

// A loadedMatcher is a matcher with the placeholders that it sets and reads.
type loadedMatcher struct {
	Matcher
	provides []Part
	requires []Part
}

func (m *loadedMatcher) readsFrom(other *loadedMatcher) bool {
	return m != other && slices.ContainsFunc(m.requires, func(part Part) bool { return part.isAmong(other.provides) })
}

// providersFirst orders a block's matchers so that one that reads a placeholder comes after those that set it.
func providersFirst(left []*loadedMatcher) (set []Matcher) {
	for len(left) > 0 {
		next := max(0, slices.IndexFunc(left, func(m *loadedMatcher) bool { return !slices.ContainsFunc(left, m.readsFrom) }))
		set, left = append(set, left[next].Matcher), slices.Delete(left, next, next+1)
	}
	return set
}
