package main

import (
	"net"
	"os"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddy-ioloop/ioloop/layer4"
)

func init() { caddy.RegisterModule(new(Notifier)) }

// Notifier is a third party's handler, which dials an address and makes a file for each client, without the loop.
type Notifier struct {
	Address string `json:"address"`
	File    string `json:"file"`
}

// CaddyModule implements caddy.Module.
func (*Notifier) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "ioloop.handlers.test_notify", New: func() caddy.Module { return new(Notifier) }}
}

// UnmarshalCaddyfile implements caddyfile.Unmarshaler.
func (h *Notifier) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	d.Next()
	d.Args(&h.Address, &h.File)
	return nil
}

// Handle implements layer4.Handler.
func (h *Notifier) Handle(c *layer4.Conn) {
	go func() {
		_ = os.WriteFile(h.File, nil, 0o600)
		if conn, err := net.Dial("tcp", h.Address); err == nil {
			_ = conn.Close()
		}
		c.Loop().Post(c.Next)
	}()
}
