package upstream

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddy-ioloop/ioloop/layer4/directive"
)

// A moduleKind is one of the kinds of module that a pool is made of, with the interface T.
type moduleKind[T any] struct {
	namespace string
	noun      string
	nameKey   string // the field of a module's JSON that names it
}

func (k moduleKind[T]) find(name string) (caddy.ModuleInfo, error) {
	info, err := caddy.GetModule(k.namespace + "." + name)
	if err == nil {
		return info, nil
	}
	var known []string
	for _, module := range caddy.GetModules(k.namespace) {
		known = append(known, module.ID.Name())
	}
	return info, fmt.Errorf("%q is not a %s; %s", name, k.noun, directive.Suggest(name, known))
}

// read returns the JSON of the module that a line's first argument names.
func (k moduleKind[T]) read(l directive.Line) (json.RawMessage, error) {
	name := strings.ToLower(l.Args[0])
	info, err := k.find(name)
	if err != nil {
		return nil, l.Errorf("%w", err)
	}
	module := info.New()
	if reader, ok := module.(caddyfile.Unmarshaler); ok {
		err = reader.UnmarshalCaddyfile(l.Rest().Dispenser())
	} else {
		err = l.Rest().Bare()
	}
	return caddyconfig.JSONModuleObject(module, k.nameKey, name, nil), err
}

// load provisions the module that config names.
func (k moduleKind[T]) load(ctx caddy.Context, config json.RawMessage) (loaded T, name string, err error) {
	var fields map[string]json.RawMessage
	if json.Unmarshal(config, &fields) != nil || json.Unmarshal(fields[k.nameKey], &name) != nil {
		return loaded, "", fmt.Errorf(`a %s has no name; write it as {%q: "...", ...}`, k.noun, k.nameKey)
	}
	delete(fields, k.nameKey)
	// A saved config may spell out an empty field that belongs to another module of the kind.
	maps.DeleteFunc(fields, func(_ string, value json.RawMessage) bool { return string(value) == `""` || string(value) == "null" })
	config, _ = json.Marshal(fields) // which came from JSON

	info, err := k.find(name)
	if err != nil {
		return loaded, name, err
	}
	module, err := ctx.LoadModuleByID(string(info.ID), config)
	if err != nil {
		err = cmp.Or(directive.CheckJSONTypes(config, info.New()), err)
		// Caddy's own words for the module would only repeat its name.
		return loaded, name, fmt.Errorf("%s: %s", name, strings.TrimPrefix(err.Error(), "provision "+string(info.ID)+": "))
	}
	loaded, ok := module.(T)
	if !ok {
		return loaded, name, fmt.Errorf("the module %s is not a %s", info.ID, k.noun)
	}
	return loaded, name, nil
}
