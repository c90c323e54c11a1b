package main

import (
	"bytes"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
)

func init() { caddy.RegisterModule(new(Prefix)) }

// Prefix is a third party's matcher, for clients that begin with its argument.
type Prefix struct {
	Text string `json:"text"`
}

// CaddyModule implements caddy.Module.
func (*Prefix) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "ioloop.matchers.test_prefix", New: func() caddy.Module { return new(Prefix) }}
}

// UnmarshalCaddyfile implements caddyfile.Unmarshaler.
func (m *Prefix) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	return directive.String(&m.Text)(directive.Read(d))
}

// Match implements layer4.Matcher.
func (m *Prefix) Match(_ *layer4.Client, peeked []byte) layer4.Verdict {
	switch {
	case bytes.HasPrefix(peeked, []byte(m.Text)):
		return layer4.Yes
	case bytes.HasPrefix([]byte(m.Text), peeked):
		return layer4.NeedMore
	}
	return layer4.No
}
