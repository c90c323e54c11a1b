package layer4

import (
	"cmp"
	"encoding/json"
	"slices"

	"github.com/caddyserver/caddy/v2"
)

// keptSets holds the sets of matchers whose every connection a route keeps, by their JSON, with that route's number.
type keptSets map[string]int

func (k keptSets) add(route *Route, number int) {
	for _, set := range route.sets() {
		k[string(mustMarshal(set))] = cmp.Or(k.find(set), number)
	}
}

// shadow returns the route after which nothing is left for this one, or 0.
func (k keptSets) shadow(route *Route) (number int) {
	for _, set := range route.sets() {
		keeper := k.find(set)
		if keeper == 0 {
			return 0
		}
		number = max(number, keeper)
	}
	return number
}

// widestWhenBare are the matchers whose conditions can only narrow them. Another's default may be one value of an option.
var widestWhenBare = []string{"tls", "quic", "http", "minecraft"}

// find looks for the set, and for those that plainly match more: none of its matchers, one alone, or one with no conditions.
func (k keptSets) find(set caddy.ModuleMap) int {
	number := cmp.Or(k["{}"], k[string(mustMarshal(set))])
	for name, config := range set {
		wider := []json.RawMessage{config}
		if slices.Contains(widestWhenBare, name) {
			wider = append(wider, json.RawMessage("{}"), json.RawMessage("[]"))
		}
		for _, config := range wider {
			number = cmp.Or(number, k[string(mustMarshal(caddy.ModuleMap{name: config}))])
		}
	}
	return number
}

// sets gives a route with no matcher the set that matches everything.
func (route *Route) sets() []caddy.ModuleMap {
	if len(route.MatchersRaw) == 0 {
		return []caddy.ModuleMap{{}}
	}
	return route.MatchersRaw
}
