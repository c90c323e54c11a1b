package sources

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"strconv"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddy-ioloop/ioloop/internal/resolve"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
	"github.com/caddy-ioloop/ioloop/layer4/upstream"
)

func init() { caddy.RegisterModule(SRV{}) }

// SRV finds an upstream for each of a name's SRV records.
type SRV struct {
	DNS

	// Service and Proto make the name _service._proto.name.
	Service string `json:"service,omitempty"`
	Proto   string `json:"proto,omitempty"`
}

// CaddyModule implements caddy.Module.
func (SRV) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "ioloop.sources.srv", New: func() caddy.Module { return new(SRV) }}
}

// UnmarshalCaddyfile reads:
//
//	dynamic srv [<name>] {
//		name <name>
//		service <service>
//		proto tcp|udp
//		refresh <duration>
//		hold <duration>
//		<a source's options>
//	}
func (s *SRV) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	l := directive.Read(d)
	own := directive.Options{"service": directive.String(&s.Service), "proto": directive.Choice(&s.Proto, "tcp", "udp")}
	if err := s.read(l, own, []string{"name"}, &s.Name); err != nil {
		return err
	}
	if err := s.checkFields(); err != nil {
		return l.Errorf("%w", err)
	}
	return nil
}

func (s *SRV) checkFields() error {
	switch {
	case s.Name == "":
		return errors.New("needs a name; " + dnsExamples)
	case s.Weight != nil && *s.Weight != 0:
		return errors.New("SRV records have their own ports and weights; remove the weight")
	case (s.Service == "") != (s.Proto == ""):
		return errors.New("service and proto go together; write both, or neither and the whole name")
	}
	return nil
}

// Provision implements caddy.Provisioner.
func (s *SRV) Provision(ctx caddy.Context) error {
	if err := s.checkFields(); err != nil {
		return err
	}
	if s.Service == "" {
		return s.provision(ctx, s.Name)
	}
	return s.provision(ctx, "_"+strings.TrimPrefix(s.Service, "_")+"._"+s.Proto+"."+s.Name)
}

func (s *SRV) String() string { return s.host }

// Watch implements upstream.Source.
func (s *SRV) Watch(ctx context.Context, report func([]upstream.Found, error)) {
	s.watch(ctx, resolve.Query{SRV: true}, listServices, report)
}

func listServices(answer *resolve.Answer) []upstream.Found {
	list := make([]upstream.Found, len(answer.Services))
	for i, srv := range answer.Services {
		host := srv.Target
		if ip, err := netip.ParseAddr(strings.TrimSuffix(host, ".")); err == nil { // as some providers allow
			host = ip.String()
		}
		address := net.JoinHostPort(host, strconv.Itoa(int(srv.Port)))
		list[i] = upstream.Found{Address: address, Weight: int(srv.Weight), Priority: int(srv.Priority)}
	}
	return list
}
