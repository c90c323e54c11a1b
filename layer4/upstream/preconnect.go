package upstream

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
)

const (
	defaultMaxIdle = caddy.Duration(20 * time.Second)
	leastMaxIdle   = caddy.Duration(time.Second)
	maxPreconnect  = 1000
)

// Preconnect keeps connections ready for new clients. It is for protocols in which the client speaks first.
type Preconnect struct {
	// Connections is how many are kept to each upstream, from 1 to 1,000.
	Connections int `json:"connections,omitempty"`

	// MaxIdle is how long one waits for a client before it is renewed, at least 1s. Default: 20s.
	MaxIdle caddy.Duration `json:"max_idle,omitempty"`
}

func (c *Config) readPreconnect(l directive.Line) error {
	const example = "write for example preconnect 4, or preconnect 4 20s"
	if len(l.Args) == 0 || len(l.Args) > 2 {
		return l.Errorf("takes a number of connections, and perhaps how long each may wait; %s", example)
	}
	n, err := strconv.Atoi(l.Args[0])
	if err != nil {
		return l.Errorf("%q is not a number of connections; %s", l.Args[0], example)
	}
	c.Preconnect = &Preconnect{Connections: n}
	if len(l.Args) == 2 {
		maxIdle, ok := directive.ParseDuration(l.Args[1])
		if !ok || maxIdle == 0 {
			return l.Errorf("%q is not a time to wait; %s", l.Args[1], example)
		}
		c.Preconnect.MaxIdle = maxIdle
	}
	if err := c.Preconnect.validate(); err != nil {
		return l.Errorf("%w", err)
	}
	return l.NoBlock()
}

func (o *Preconnect) validate() error {
	switch {
	case o.Connections < 1 || o.Connections > maxPreconnect:
		return fmt.Errorf("%d connections cannot be kept; write a number from 1 to %d", o.Connections, maxPreconnect)
	case o.MaxIdle != 0 && o.MaxIdle < leastMaxIdle:
		return fmt.Errorf("max_idle is %v; write 1s or more", time.Duration(o.MaxIdle))
	}
	return nil
}

// compilePreconnect fills in the default, and refuses a pool whose dials depend on their clients.
func (p *Plan) compilePreconnect() error {
	o := p.Config.Preconnect
	if o == nil {
		return nil
	}
	if err := o.validate(); err != nil {
		return fmt.Errorf("preconnect: %w", err)
	}
	o.MaxIdle = cmp.Or(o.MaxIdle, defaultMaxIdle)
	if !p.declared && p.Networks == layer4.Datagrams {
		return errors.New("preconnect is for TCP, and only UDP sessions come here; remove it")
	}
	var err error
	for _, b := range p.Listed {
		if b.HasPlaceholder() {
			err = cmp.Or(err, fmt.Errorf("the address %s has a placeholder", b.Address.Name))
		}
		err = cmp.Or(err, b.Dial.SuitsAdvance())
	}
	for _, f := range p.Feeds {
		err = cmp.Or(err, f.model.at(f.sample()).Dial.SuitsAdvance())
	}
	if err != nil {
		return fmt.Errorf("preconnect dials before the client is known, and %w; remove one of the two", err)
	}
	return nil
}
