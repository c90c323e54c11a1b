package fleet

import (
	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddy-ioloop/ioloop/layer4/directive"
	"github.com/caddy-ioloop/ioloop/layer4/upstream"
)

func init() { caddy.RegisterModule(new(Fill)) }

// Fill chooses the first upstream that has fewer than Level connections or, if there is none, the one with the fewest.
type Fill struct {
	Level int `json:"level,omitempty"`
}

// CaddyModule implements caddy.Module.
func (*Fill) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "ioloop.policies.fill", New: func() caddy.Module { return new(Fill) }}
}

// UnmarshalCaddyfile reads: lb_policy fill <n>
func (f *Fill) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	return directive.Count(&f.Level)(directive.Read(d))
}

// Traits implements upstream.Policy.
func (*Fill) Traits() upstream.Traits { return upstream.Traits{} }

// Selector implements upstream.Policy.
func (f *Fill) Selector(candidates []upstream.Candidate) upstream.Selector {
	return filler{level: float64(f.Level), candidates: len(candidates)}
}

type filler struct {
	level      float64
	candidates int
}

func (f filler) Select(c upstream.Choice) int {
	emptiest := -1
	for i := range f.candidates {
		switch {
		case !c.Allows(i):
		case c.Connections(i) < f.level:
			return i
		case emptiest < 0 || c.Connections(i) < c.Connections(emptiest):
			emptiest = i
		}
	}
	return emptiest
}

var _ upstream.Policy = (*Fill)(nil)
