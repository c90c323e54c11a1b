package main

import (
	"bytes"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
)

func init() { caddy.RegisterModule(Upper{}) }

// Upper is a third party's handler, which puts both directions in upper case.
type Upper struct{}

// CaddyModule implements caddy.Module.
func (Upper) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "ioloop.handlers.test_upper", New: func() caddy.Module { return new(Upper) }}
}

// UnmarshalCaddyfile implements caddyfile.Unmarshaler.
func (Upper) UnmarshalCaddyfile(d *caddyfile.Dispenser) error { return directive.Read(d).Bare() }

// Handle implements layer4.Handler.
func (Upper) Handle(c *layer4.Conn) {
	c.FilterInput(eventloop.Filter{Data: bytes.ToUpper})
	c.FilterOutput(eventloop.Filter{Data: bytes.ToUpper})
	c.Next()
}
