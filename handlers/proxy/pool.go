package proxy

import (
	"errors"
	"fmt"
	"reflect"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
	"github.com/caddy-ioloop/ioloop/layer4/netaddr"
	"github.com/caddy-ioloop/ioloop/layer4/upstream"
	"github.com/caddy-ioloop/ioloop/layer4/upstream/pool"
)

// readPoolUse reads `proxy pool <name>`, whose block has only the handler's own options.
func (h *Handler) readPoolUse(line directive.Line, own directive.Options) error {
	if len(line.Args) != 2 {
		return line.Errorf("takes one pool's name after pool; write for example proxy pool app")
	}
	h.Pool = line.Args[1]
	own["port"] = directive.String(&h.Port)
	for _, inner := range line.Block() {
		if own[inner.Name] == nil && upstream.IsOption(inner.Name) {
			return inner.Errorf("is an option of the pool; put it in the block of pool %s", h.Pool)
		}
	}
	return line.Options(own)
}

func (h *Handler) provisionPool(ctx caddy.Context) (err error) {
	switch {
	case h.Pool == "" && h.Port != "":
		return errors.New(`"port" is for a declared pool; add "pool", or write the port in each upstream's address`)
	case h.Pool == "":
		h.pool, err = pool.New(ctx, h.Config)
		return err
	case !reflect.ValueOf(h.Config).IsZero():
		return fmt.Errorf("pool %s has the upstreams and their options; move those there", h.Pool)
	}
	h.port, err = layer4.CompileTemplate(h.Port)
	if text, fixed := h.port.Fixed(); err == nil && fixed && h.Port != "" {
		_, err = netaddr.ParsePort(text)
	}
	if err != nil {
		return fmt.Errorf("port: %w", err)
	}
	h.port.Require(ctx)
	h.pool, err = pool.Declared(ctx, h.Pool)
	return err
}

// portFor returns zero if each upstream has its own.
func (h *Handler) portFor(c *layer4.Client) (uint16, error) {
	if h.Port == "" {
		return 0, nil
	}
	text, err := h.port.Expand(c)
	if err != nil {
		return 0, err
	}
	return netaddr.ParsePort(text)
}

// Upstreams returns a line for each upstream and source, as they would be for a client. The config need not have started.
func (h *Handler) Upstreams(c *layer4.Client) []string {
	lines := h.pool.Describe(c)
	if port, err := h.portFor(c); err == nil && port != 0 {
		for i := range lines {
			lines[i] += fmt.Sprint(", on port ", port)
		}
	}
	return lines
}
