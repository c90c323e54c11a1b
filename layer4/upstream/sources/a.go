package sources

import (
	"context"
	"errors"
	"fmt"
	"net/netip"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddy-ioloop/ioloop/internal/resolve"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
	"github.com/caddy-ioloop/ioloop/layer4/netaddr"
	"github.com/caddy-ioloop/ioloop/layer4/upstream"
)

func init() { caddy.RegisterModule(A{}) }

// A finds an upstream at each of a name's addresses.
type A struct {
	DNS

	// Port is that of each address.
	Port string `json:"port,omitempty"`

	port uint16
}

// CaddyModule implements caddy.Module.
func (A) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "ioloop.sources.a", New: func() caddy.Module { return new(A) }}
}

// UnmarshalCaddyfile reads:
//
//	dynamic a [<name> <port>] {
//		name <name>
//		port <port>
//		refresh <duration>
//		hold <duration>
//		<a source's options>
//	}
func (a *A) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	l := directive.Read(d)
	if err := a.read(l, directive.Options{}, []string{"name", "port"}, &a.Name, &a.Port); err != nil {
		return err
	}
	if err := a.checkFields(); err != nil {
		return l.Errorf("%w", err)
	}
	return nil
}

func (a *A) checkFields() error {
	if a.Name == "" || a.Port == "" {
		return errors.New("needs a name, and a port after a space; " + dnsExamples)
	}
	return nil
}

// Provision implements caddy.Provisioner.
func (a *A) Provision(ctx caddy.Context) error {
	if err := a.checkFields(); err != nil {
		return err
	}
	text, err := layer4.ExpandGlobals(a.Port)
	if err != nil {
		return err
	}
	a.port, err = netaddr.ParsePort(text)
	if err != nil {
		return err
	}
	return a.provision(ctx, a.Name)
}

func (a *A) String() string { return fmt.Sprint(a.host, ":", a.port) }

// Watch implements upstream.Source.
func (a *A) Watch(ctx context.Context, report func([]upstream.Found, error)) {
	a.watch(ctx, resolve.Query{Version: a.IPVersion()}, a.list, report)
}

func (a *A) list(answer *resolve.Answer) []upstream.Found {
	list := make([]upstream.Found, len(answer.Addresses))
	for i, ip := range answer.Addresses {
		list[i] = upstream.Found{Address: netip.AddrPortFrom(ip, a.port).String(), ServerName: a.host}
	}
	return list
}
