package layer4

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
)

// placeholderSources says what must come earlier in a server for a placeholder to have a value. The first prefix that fits counts.
var placeholderSources = []struct {
	prefix, handler, matcher, advice string
}{
	{"l4.tls.server_name", "tls", "tls", "a tls matcher or handler"},
	{"l4.tls.", "tls", "", "the tls handler"},
	{"tls.regexp.", "", "sni_regexp", "a tls sni_regexp matcher"},
	{"l4.http.", "", "http", "an http matcher"},
	{"l4.lookup.", "lookup", "", "the lookup handler"},
}

// insideHandler tells a subroute, whose placeholders are checked with its server's, from a server.
func insideHandler(ctx caddy.Context) bool {
	return slices.ContainsFunc(ctx.Modules(), func(module caddy.Module) bool {
		return module.CaddyModule().ID.Namespace() == handlerModules.id
	})
}

// checkPlaceholders refuses a placeholder that nothing before it can give a value.
func (r *Router) checkPlaceholders() error {
	s := survey{handlers: map[string]bool{}, matchers: map[string]bool{}}
	for i, route := range r.Routes {
		if err := s.check(append([]json.RawMessage{mustMarshal(route.MatchersRaw)}, route.HandlersRaw...)); err != nil {
			return fmt.Errorf("route %d: %w", i+1, err)
		}
	}
	if r.OnSilence != nil {
		if err := s.check(r.OnSilence.HandlersRaw); err != nil {
			return fmt.Errorf("on_silence: %w", err)
		}
	}
	return nil
}

// A survey is what a server's JSON has held so far.
type survey struct {
	handlers, matchers map[string]bool
	placeholders       []string
	foreignHandler     bool // which may do whatever ours do
}

func (s *survey) check(steps []json.RawMessage) error {
	for _, step := range steps {
		var config any
		if err := json.Unmarshal(step, &config); err != nil {
			return err
		}
		s.placeholders = nil
		_, isMatchers := config.([]any)
		s.note(config, isMatchers)
		for _, name := range s.placeholders {
			if advice := s.lacks(name); advice != "" {
				return fmt.Errorf("{%s} can have no value here; put %s before it", name, advice)
			}
		}
	}
	return nil
}

func (s *survey) note(config any, inMatchers bool) {
	switch config := config.(type) {
	case string:
		for _, found := range placeholderSyntax.FindAllString(config, -1) {
			s.placeholders = append(s.placeholders, strings.Trim(found, "{}"))
		}
	case []any:
		for _, element := range config {
			s.note(element, inMatchers)
		}
	case map[string]any:
		if name, ok := config["handler"].(string); ok && !s.handlers[name] {
			s.handlers[name] = true
			s.foreignHandler = s.foreignHandler || isForeignHandler(name)
		}
		for key, value := range config {
			if inMatchers {
				s.matchers[key] = true
			}
			s.note(key, inMatchers)
			s.note(value, inMatchers || key == "match")
		}
	}
}

func (s *survey) lacks(placeholder string) (advice string) {
	for _, source := range placeholderSources {
		if strings.HasPrefix(placeholder, source.prefix) {
			if s.foreignHandler || s.handlers[source.handler] || s.matchers[source.matcher] {
				return ""
			}
			return source.advice
		}
	}
	return ""
}

func isForeignHandler(name string) bool {
	info, err := handlerModules.find(name)
	if err != nil {
		return false
	}
	ours := strings.TrimSuffix(reflect.TypeFor[Router]().PkgPath(), "layer4") + "handlers/"
	return !strings.HasPrefix(reflect.Indirect(reflect.ValueOf(info.New())).Type().PkgPath(), ours)
}
