package upstream

import (
	"cmp"
	"errors"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
)

const (
	defaultStickyTTL  = caddy.Duration(30 * time.Minute)
	defaultStickyKeys = 100_000
)

var errStickyNeedsName = errors.New("sticky needs a declared pool, which outlives reloads; " +
	"write pool <name> <address>... { sticky } in the ioloop block, and proxy pool <name> here")

// Sticky sends a client to the upstream that it went to before.
type Sticky struct {
	// Key is the text, with placeholders, that a client is known by. Default, and where it has no value: its IP address.
	Key string `json:"key,omitempty"`

	// TTL is how long a key is kept after its last connection. Default: 30m.
	TTL caddy.Duration `json:"ttl,omitempty"`

	// Max is how many keys are kept. Default: 100,000.
	Max int `json:"max,omitempty"`
}

func (c *Config) readSticky(l directive.Line) error {
	if len(l.Args) > 1 {
		return l.Errorf("takes at most a placeholder; write for example sticky {l4.tls.server_name}")
	}
	c.Sticky = &Sticky{Key: strings.Join(l.Args, "")}
	return l.Options(directive.Options{"ttl": directive.Duration(&c.Sticky.TTL), "max": directive.Count(&c.Sticky.Max)})
}

// compile fills in the defaults, and returns the key.
func (o *Sticky) compile(ctx caddy.Context) (layer4.Template, error) {
	key, err := layer4.CompileTemplate(o.Key)
	if _, fixed := key.Fixed(); fixed && o.Key != "" && err == nil {
		err = errors.New("its key needs a placeholder that differs between clients; write sticky alone for their IP addresses")
	}
	key.Require(ctx)
	o.TTL, o.Max = cmp.Or(o.TTL, defaultStickyTTL), cmp.Or(o.Max, defaultStickyKeys)
	return key, cmp.Or(err, notNegative("ttl", o.TTL), notNegative("max", o.Max))
}
