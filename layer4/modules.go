package layer4

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddy-ioloop/ioloop/layer4/directive"
)

// A namespace is a kind of module that routes are made of.
type namespace struct{ id, noun, method string }

var (
	handlerModules = namespace{"ioloop.handlers", "handler", "Handle(c *layer4.Conn), or for UDP HandleSession(s *layer4.Session), with no result"}
	matcherModules = namespace{"ioloop.matchers", "matcher", "Match(c *layer4.Client, peeked []byte) layer4.Verdict"}
)

// find returns the module with the given name. If there is none, the error suggests one, or one of the alternatives.
func (n namespace) find(name string, alternatives ...string) (caddy.ModuleInfo, error) {
	info, err := caddy.GetModule(n.id + "." + name)
	if err == nil {
		return info, nil
	}
	if n == matcherModules && name == "ip" { // as older versions of caddy-l4 called it
		return info, errors.New("unknown matcher; did you mean remote_ip?")
	}
	for _, module := range caddy.GetModules(n.id) {
		alternatives = append(alternatives, module.ID.Name())
	}
	return info, fmt.Errorf("unknown %s; %s", n.noun, directive.Suggest(name, alternatives))
}

func (n namespace) lacksMethod(module any) error {
	return fmt.Errorf("the module's type %T is not a %s; give it the method %s", module, n.noun, n.method)
}

func isHandler(name string) bool {
	_, err := caddy.GetModule(handlerModules.id + "." + name)
	return err == nil
}

func loadModule[T any](ctx caddy.Context, n namespace, name string, config json.RawMessage) (loaded T, err error) {
	info, err := n.find(name)
	if err != nil {
		return loaded, fmt.Errorf("%s: %w", name, err)
	}
	s := scopeOf(ctx)
	s.loading = append(s.loading, n)
	module, err := ctx.LoadModuleByID(string(info.ID), config)
	s.loading = s.loading[:len(s.loading)-1]
	if err != nil {
		err = cmp.Or(directive.CheckJSONTypes(config, info.New()), err)
		// Caddy's own words for the module would only repeat its name.
		problem := strings.TrimPrefix(err.Error(), "provision "+string(info.ID)+": ")
		return loaded, fmt.Errorf("%s: %s", name, problem)
	}
	loaded, ok := module.(T)
	if !ok {
		return loaded, fmt.Errorf("%s: %w", name, n.lacksMethod(module))
	}
	return loaded, nil
}

// loadHandlers loads a chain of handlers, and reports whether it ends in a terminal one.
func loadHandlers(ctx caddy.Context, raw []json.RawMessage) (steps []step, terminal bool, err error) {
	var previous string
	for _, config := range raw {
		name, config, err := splitHandlerName(config)
		if err != nil {
			return nil, false, err
		}
		if terminal {
			return nil, false, fmt.Errorf("%s comes after %s, which never passes a connection on; move it before %[2]s or remove it", name, previous)
		}
		module, err := loadModule[any](ctx, handlerModules, name, config)
		err = cmp.Or(err, scopeOf(ctx).checkRequired())
		if err != nil {
			return nil, false, err
		}
		handler, err := asHandler(module, NetworksOf(ctx))
		if err != nil {
			return nil, false, fmt.Errorf("%s: %w", name, err)
		}
		next := step{handler: handler, label: &label{handler: name, config: scopeOf(ctx).lifetime(ctx)}}
		next.handle, next.handleSession = methodsOf(module)
		last, ok := module.(Terminal)
		terminal, previous = ok && last.Terminal(), name
		if terminal {
			next.final = finalPosition(next.label)
		}
		steps = append(steps, next)
	}
	return steps, terminal, nil
}

// methodsOf returns a handler's methods as plain functions, which unlike an interface's have their type's name.
func methodsOf(module any) (handle, handleSession any) {
	t := reflect.TypeOf(module)
	if t.Kind() == reflect.Pointer && t.Elem().Implements(reflect.TypeFor[Handler]()) {
		t = t.Elem() // the pointer's methods are the compiler's wrappers
	}
	// With a name that is not a constant, the linker would keep every method in the program.
	if method, ok := t.MethodByName("Handle"); ok {
		handle = method.Func.Interface()
	}
	if method, ok := t.MethodByName("HandleSession"); ok {
		handleSession = method.Func.Interface()
	}
	return handle, handleSession
}

func splitHandlerName(config json.RawMessage) (name string, rest json.RawMessage, err error) {
	var fields map[string]json.RawMessage
	if json.Unmarshal(config, &fields) != nil || json.Unmarshal(fields["handler"], &name) != nil {
		return "", nil, errors.New(`a handler has no name; write it as {"handler": "proxy", ...}`)
	}
	delete(fields, "handler")
	rest, err = json.Marshal(fields)
	return name, rest, err
}
