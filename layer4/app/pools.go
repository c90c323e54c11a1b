package app

import (
	"github.com/caddy-ioloop/ioloop/layer4/directive"
	"github.com/caddy-ioloop/ioloop/layer4/upstream"
	"github.com/caddy-ioloop/ioloop/layer4/upstream/pool"
)

// DeclaredPools is for [pool.Declared].
func (a *App) DeclaredPools() pool.Pools { return a.pools }

// parsePool reads: pool <name> [<address>...] { <the options of proxy> }
func (a *App) parsePool(line directive.Line) error {
	if len(line.Args) == 0 {
		return line.Errorf("needs a name; write for example pool app 10.0.0.1:8080")
	}
	name := line.Args[0]
	if err := upstream.CheckPoolName(name); err != nil {
		return line.Errorf("%w", err)
	}
	if a.Pools[name] != nil {
		return line.Errorf("%s is declared twice; give each pool its own name", name)
	}
	if a.Pools == nil {
		a.Pools = map[string]*upstream.Config{}
	}
	a.Pools[name] = new(upstream.Config)
	line = line.Rest()
	line.Name = "pool " + name
	elsewhere := func(l directive.Line) error { return l.Errorf("belongs in the block of proxy pool %s", name) }
	return a.Pools[name].ReadCaddyfile(line, directive.Options{"port": elsewhere, "responses": elsewhere, "requests": elsewhere})
}
