package ioloop_test

import (
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/caddyserver/caddy/v2"
)

// Caddy saves the JSON, so a later version must read it. The tests in tests/ load each stored config in a real Caddy.
func TestStoredJSONHasEveryModuleAndField(t *testing.T) {
	s := sightings{}
	for _, id := range caddy.Modules() {
		if t := moduleType(id); isOurs(t) && !strings.HasPrefix(id, "admin.api.") {
			s[id] = false
			s.walk(t, nil)
		}
	}
	for _, text := range readAll(t, "tests/testdata/adapted/*.json") {
		var config struct {
			Apps struct {
				Ioloop any
				HTTP   struct {
					Servers map[string]struct {
						Wrappers       []map[string]any `json:"listener_wrappers"`
						PacketWrappers []map[string]any `json:"packet_conn_wrappers"`
					}
				}
			}
		}
		if err := json.Unmarshal([]byte(text), &config); err != nil {
			t.Fatal(err)
		}
		s.module("ioloop", config.Apps.Ioloop)
		var whole any
		json.Unmarshal([]byte(text), &whole)
		s.httpHandlers(whole)
		for _, server := range config.Apps.HTTP.Servers {
			for _, wrapper := range server.Wrappers {
				s.module("caddy.listeners."+wrapper["wrapper"].(string), wrapper)
			}
			for _, wrapper := range server.PacketWrappers {
				s.module("caddy.packetconns."+wrapper["wrapper"].(string), wrapper)
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(s)) {
		if !s[name] {
			t.Errorf("no JSON in tests/testdata/adapted has %s", name)
		}
	}
}

// sightings says of each module and field whether a config has it.
type sightings map[string]bool

func (s sightings) module(id string, config any) {
	if config != nil {
		s[id] = true
		s.walk(moduleType(id), config)
	}
}

// httpHandlers finds ours wherever they are in a site's routes.
func (s sightings) httpHandlers(value any) {
	object, _ := value.(map[string]any)
	if name, _ := object["handler"].(string); strings.HasPrefix(name, "ioloop_") {
		s.module("http.handlers."+name, object)
	}
	for _, element := range elements(value) {
		s.httpHandlers(element)
	}
}

// walk notes the fields that t has, and those of them that value gives.
func (s sightings) walk(t reflect.Type, value any) {
	switch kind := t.Kind(); {
	case kind == reflect.Pointer:
		s.walk(t.Elem(), value)
	case kind == reflect.Slice, kind == reflect.Map:
		s.walk(t.Elem(), nil)
		for _, element := range elements(value) {
			s.walk(t.Elem(), element)
		}
	case kind == reflect.Struct && isOurs(t):
		object, _ := value.(map[string]any)
		for field := range t.Fields() {
			key, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			switch {
			case field.Anonymous && key == "":
				s.walk(field.Type, value)
			case field.IsExported() && key != "-":
				s.field(t, field, object[key])
			}
		}
	}
}

func (s sightings) field(owner reflect.Type, field reflect.StructField, value any) {
	name := owner.String() + "." + field.Name
	s[name] = s[name] || value != nil
	s.walk(field.Type, value)
	if config, ok := value.(map[string]any); ok && field.Tag.Get("caddy") == "namespace=ioloop.checks inline_key=name" {
		s.module("ioloop.checks."+config["name"].(string), config)
	}
	if config, ok := value.(map[string]any); ok && field.Tag.Get("caddy") == "namespace=ioloop.policies inline_key=policy" {
		s.module("ioloop.policies."+config["policy"].(string), config)
	}
	for _, element := range elements(value) {
		switch config, _ := element.(map[string]any); field.Tag.Get("caddy") {
		case "namespace=ioloop.handlers inline_key=handler":
			s.module("ioloop.handlers."+config["handler"].(string), config)
		case "namespace=ioloop.sources inline_key=source":
			s.module("ioloop.sources."+config["source"].(string), config)
		case "namespace=ioloop.matchers":
			for name, matcher := range config {
				s.module("ioloop.matchers."+name, matcher)
			}
		}
	}
}

func elements(value any) []any {
	if object, ok := value.(map[string]any); ok {
		return slices.Collect(maps.Values(object))
	}
	list, _ := value.([]any)
	return list
}

func moduleType(id string) reflect.Type {
	info, _ := caddy.GetModule(id)
	return reflect.Indirect(reflect.ValueOf(info.New())).Type()
}

func isOurs(t reflect.Type) bool {
	return strings.HasPrefix(t.PkgPath(), "github.com/caddy-ioloop/ioloop/")
}
