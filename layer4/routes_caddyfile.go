package layer4

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddy-ioloop/ioloop/layer4/directive"
)

// defaultRoute names a route with no matcher. Any other is called after its matchers.
const defaultRoute = "default"

// ParseBlock reads a block of routes, which may also hold the caller's own options:
//
//	matching_timeout <duration>
//	@name <matcher>
//	route [@name...] {
//		<handler>...
//	}
//	on_silence [<duration>] {
//		<handler>...
//	}
//	<handler>...
func (r *Router) ParseBlock(block directive.Line, own directive.Options) error {
	lines := block.Block()
	named, err := parseNamedMatchers(lines)
	if err != nil {
		return err
	}
	options := directive.Options{
		"matching_timeout": directive.Duration(&r.MatchingTimeout),
		"route":            func(line directive.Line) error { return r.parseRoute(line, named) },
		"on_silence":       directive.Once(r.parseSilence),
	}
	maps.Copy(options, own)

	last := Route{Name: defaultRoute}
	for _, line := range lines {
		if option, ok := options[line.Name]; ok {
			err = option(line)
		} else if !strings.HasPrefix(line.Name, "@") {
			err = parseHandler(&last.HandlersRaw, line, slices.Collect(maps.Keys(options))...)
		}
		if err != nil {
			return err
		}
	}
	if len(last.HandlersRaw) > 0 {
		r.Routes = append(r.Routes, &last)
	}
	return nil
}

func parseNamedMatchers(lines []directive.Line) (map[string]caddy.ModuleMap, error) {
	named := map[string]caddy.ModuleMap{}
	for _, line := range lines {
		if !strings.HasPrefix(line.Name, "@") {
			continue
		}
		if _, taken := named[line.Name]; taken {
			return nil, line.Errorf("is defined twice; give each its own name, and list both after route")
		}
		set, err := ParseMatcherSet(line)
		if err != nil {
			return nil, err
		}
		named[line.Name] = set
	}
	return named, nil
}

// ParseMatcherSet reads the matcher that follows line's name, or else the matchers in its block.
func ParseMatcherSet(line directive.Line) (caddy.ModuleMap, error) {
	matchers := line.RestOrBlock()
	if len(matchers) == 0 {
		return nil, line.Errorf("has no matcher; write for example %s tls", line.Name)
	}
	set := caddy.ModuleMap{}
	for _, matcher := range matchers {
		if outer := matcherAround(matcher.Name); outer != "" {
			return nil, matcher.Errorf("is not a matcher by itself; write %s", strings.Join(append([]string{outer, matcher.Name}, matcher.Args...), " "))
		}
		config, err := parseModule(matcherModules, matcher)
		if err != nil {
			return nil, err
		}
		switch earlier, taken := set[matcher.Name]; {
		case taken && matcher.Name == "not": // its JSON is a list of what must not match
			config = slices.Concat(earlier[:len(earlier)-1], []byte(","), config[1:])
		case taken:
			return nil, matcher.Errorf("is given twice in %s; put its conditions together", line.Name)
		}
		set[matcher.Name] = config
	}
	return set, nil
}

// matcherAround returns the matcher that has a condition of this name, unless the name is a matcher's own.
func matcherAround(name string) string {
	exists := func(namespace string) bool {
		_, err := caddy.GetModule(namespace + "." + name)
		return err == nil
	}
	switch {
	case exists(matcherModules.id):
	case name == "alpn" || exists("tls.handshake_match"):
		return "tls"
	case exists("http.matchers"):
		return "http"
	}
	return ""
}

func (r *Router) parseRoute(line directive.Line, named map[string]caddy.ModuleMap) (err error) {
	route := new(Route)
	var names []string
	for _, name := range line.Args {
		set, defined := named[name]
		if !defined {
			advice := "define it in this block, for example as @" + strings.TrimPrefix(name, "@") + " tls"
			if len(named) > 0 {
				advice = directive.Suggest(name, slices.Collect(maps.Keys(named)))
			}
			return line.Errorf("the matcher %s is not defined; %s", name, advice)
		}
		route.MatchersRaw = append(route.MatchersRaw, set)
		names = append(names, strings.TrimPrefix(name, "@"))
	}
	route.Name = cmp.Or(strings.Join(names, "+"), defaultRoute)
	r.Routes = append(r.Routes, route)
	route.HandlersRaw, err = ParseHandlers(line)
	return err
}

func (r *Router) parseSilence(line directive.Line) (err error) {
	r.OnSilence = new(Silence)
	if len(line.Args) > 0 {
		var ok bool
		r.OnSilence.After, ok = directive.ParseDuration(line.Args[0])
		if !ok || len(line.Args) > 1 {
			return line.Errorf("takes one duration above 0, and its handlers in a block; write for example on_silence 1s { ... }")
		}
	}
	r.OnSilence.HandlersRaw, err = ParseHandlers(line)
	return err
}

// ParseHandlers reads a block that holds only handlers, and returns their JSON.
func ParseHandlers(block directive.Line) (handlers []json.RawMessage, err error) {
	for _, line := range block.Block() {
		if directive.IsRouting(line.Name) {
			return nil, line.Errorf("cannot be directly inside %s; move it out, or put subroute { ... } around it", block.Name)
		}
		if err := parseHandler(&handlers, line); err != nil {
			return nil, err
		}
	}
	return handlers, nil
}

func parseHandler(chain *[]json.RawMessage, line directive.Line, alternatives ...string) error {
	config, err := parseModule(handlerModules, line, alternatives...)
	if err != nil && len(line.Args) > 0 && strings.HasPrefix(line.Args[0], "@") && isHandler(line.Name) { // as in a site
		return line.Errorf("takes no matcher; write route %s { %s ... }", line.Args[0], line.Name)
	}
	if err != nil {
		return err
	}
	fields := map[string]json.RawMessage{"handler": mustMarshal(line.Name)}
	if err := json.Unmarshal(config, &fields); err != nil {
		return line.Errorf("%w", err)
	}
	*chain = append(*chain, mustMarshal(fields))
	return nil
}

func parseModule(n namespace, line directive.Line, alternatives ...string) (json.RawMessage, error) {
	info, err := n.find(line.Name, alternatives...)
	if err != nil {
		return nil, line.Errorf("%w", err)
	}
	module, ok := info.New().(caddyfile.Unmarshaler)
	if !ok {
		return nil, line.Errorf("this %s has no Caddyfile form; configure it in JSON", n.noun)
	}
	if err := module.UnmarshalCaddyfile(line.Dispenser()); err != nil {
		return nil, err
	}
	return json.Marshal(module)
}
