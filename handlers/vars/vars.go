// Package vars is the handler vars, which sets {l4.vars.*}.
package vars

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
)

const (
	prefix  = "l4.vars."
	example = "vars tenant {l4.tls.server_name}"
)

var source = &layer4.Source{Providers: "a vars handler that sets it"}

// A frame holds what one handler has set for a client. It does not change, so a branch of tee can share it.
type frame struct {
	places  map[string]int // in values, by name
	values  []value
	earlier *frame
}

type value struct {
	text string
	ok   bool
}

type frameKey struct{}

func latestFrame(c *layer4.Client) *frame {
	f, _ := c.Value(frameKey{}).(*frame)
	return f
}

func init() {
	caddy.RegisterModule(new(Handler))
	layer4.RegisterPlaceholders(prefix, source, func(name string) layer4.Placeholder {
		return func(c *layer4.Client) (string, bool) {
			for f := latestFrame(c); f != nil; f = f.earlier {
				if i, found := f.places[name]; found {
					return f.values[i].text, f.values[i].ok
				}
			}
			return "", false
		}
	})
}

// Handler sets variables, and passes the client on. Its JSON is an object of
// names and values: {"handler": "vars", "tenant": "{l4.tls.server_name}"}.
type Handler struct {
	// Values are texts, numbers or booleans. Names and texts may hold placeholders.
	Values map[string]json.RawMessage `json:"-"`

	variables []variable
	places    map[string]int // of those whose names are fixed
}

type variable struct{ name, value layer4.Template }

// CaddyModule implements caddy.Module.
func (*Handler) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "ioloop.handlers.vars", New: func() caddy.Module { return new(Handler) }}
}

// MarshalJSON implements json.Marshaler.
func (h *Handler) MarshalJSON() ([]byte, error) { return json.Marshal(h.Values) }

// UnmarshalJSON implements json.Unmarshaler.
func (h *Handler) UnmarshalJSON(text []byte) error { return json.Unmarshal(text, &h.Values) }

// Provision implements caddy.Provisioner.
func (h *Handler) Provision(ctx caddy.Context) error {
	if len(h.Values) == 0 {
		return errors.New("sets nothing; write for example " + example)
	}
	h.places = map[string]int{}
	for _, name := range slices.Sorted(maps.Keys(h.Values)) {
		v, err := h.compile(name)
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		slices.Concat(v.name, v.value).Require(ctx)
		if fixed, ok := v.name.Fixed(); ok {
			source.Provide(ctx, prefix+fixed)
			h.places[fixed] = len(h.variables)
		} else {
			source.Provide(ctx)
		}
		h.variables = append(h.variables, v)
	}
	return nil
}

func (h *Handler) compile(name string) (v variable, err error) {
	raw := h.Values[name]
	text := string(raw)
	if text == "null" || json.Unmarshal(raw, &text) != nil && strings.ContainsAny(text, "[{") {
		return v, errors.New("a value must be a text, a number or a boolean")
	}
	v.name, err = layer4.CompileTemplate(name)
	if err != nil {
		return v, err
	}
	if fixed, ok := v.name.Fixed(); ok && (fixed == "" || strings.ContainsAny(fixed, `{}"$ `)) {
		return v, errors.New("this cannot name a variable; write for example " + example)
	}
	v.value, err = layer4.CompileTemplate(text)
	for _, part := range v.value {
		if other, isVariable := strings.CutPrefix(part.Name, prefix); isVariable && other != name && h.Values[other] != nil {
			return v, fmt.Errorf("the variables of one block have no order; set %s in a vars line before it", other)
		}
	}
	return v, err
}

// Handle implements layer4.Handler.
func (h *Handler) Handle(c *layer4.Conn) {
	h.set(&c.Client)
	c.Next()
}

// HandleSession implements layer4.SessionHandler.
func (h *Handler) HandleSession(s *layer4.Session) {
	h.set(&s.Client)
	s.Next()
}

// set leaves a variable with no value if one of its placeholders has none.
func (h *Handler) set(c *layer4.Client) {
	f := &frame{places: h.places, values: make([]value, len(h.variables)), earlier: latestFrame(c)}
	ownNames := len(h.places) < len(h.variables)
	if ownNames {
		f.places = map[string]int{}
	}
	for i, v := range h.variables {
		if text, err := v.value.Expand(c); err == nil {
			f.values[i] = value{text, true}
		}
		if name, err := v.name.Expand(c); ownNames && err == nil {
			f.places[name] = i
		}
	}
	c.SetValue(frameKey{}, f)
}

// Prelude implements layer4.Prelude.
func (*Handler) Prelude() {}

// UnmarshalCaddyfile reads a pair on the same line, pairs in a block, or both:
//
//	vars [<name> <value>] {
//		<name> <value>
//	}
func (h *Handler) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	line := directive.Read(d)
	h.Values = map[string]json.RawMessage{}
	if len(line.Args) > 0 || len(line.Block()) == 0 {
		if err := h.parsePair(line, line.Args); err != nil {
			return err
		}
	}
	for _, pair := range line.Block() {
		if err := cmp.Or(pair.NoBlock(), h.parsePair(pair, append([]string{pair.Name}, pair.Args...))); err != nil {
			return err
		}
	}
	return nil
}

func (h *Handler) parsePair(line directive.Line, pair []string) (err error) {
	switch {
	case len(pair) != 2:
		return line.Errorf("needs a name and one value, in quotes if it has spaces; write for example %s", example)
	case pair[0] == "handler":
		return line.Errorf("a variable cannot be called handler, which JSON uses; choose another name")
	case h.Values[pair[0]] != nil:
		return line.Errorf("%s is given twice; keep one", pair[0])
	}
	h.Values[pair[0]], err = json.Marshal(pair[1])
	return cmp.Or(err, line.CheckArgs())
}

var (
	_ layer4.Handler        = (*Handler)(nil)
	_ layer4.SessionHandler = (*Handler)(nil)
	_ layer4.Prelude        = (*Handler)(nil)
	_ caddy.Provisioner     = (*Handler)(nil)
	_ caddyfile.Unmarshaler = (*Handler)(nil)
)
