// Package shout is an ioloop handler that answers each line in capitals.
package shout

import (
	"bytes"
	"errors"
	"io"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
)

func init() { caddy.RegisterModule(new(Handler)) }

// Handler answers each line in capitals.
type Handler struct {
	Prefix string `json:"prefix,omitempty"`
}

// CaddyModule gives the handler its name: shout.
func (*Handler) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "ioloop.handlers.shout", New: func() caddy.Module { return new(Handler) }}
}

// UnmarshalCaddyfile reads: shout { prefix <text> }
func (h *Handler) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	return directive.Read(d).OnlyOptions(directive.Options{"prefix": directive.String(&h.Prefix)})
}

// Handle takes over a connection, which owns the coroutine.
func (h *Handler) Handle(c *layer4.Conn) {
	eventloop.Go(c, func(co *eventloop.Coroutine) (any, error) {
		for {
			line, err := c.ReadUntil(co, "\n", 1024).Await(co)
			if errors.Is(err, io.ErrUnexpectedEOF) { // the last line has no newline
				line, err = c.ReadUntilClose(co, 1024).Await(co)
			}
			if err != nil {
				return nil, err // the end of the input closes the connection in order, and other errors reset it
			}
			c.WriteString(h.Prefix + string(bytes.ToUpper(line)))
		}
	})
}
