package upstream

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/internal/names"
	"github.com/caddy-ioloop/ioloop/internal/resolve"
	"github.com/caddy-ioloop/ioloop/layer4"
)

// A Source finds upstreams, and follows them as they change. It is a Caddy module in the namespace
// ioloop.sources, and embeds [SourceOptions]. If it is a [fmt.Stringer], logs call it by that text.
type Source interface {
	// Watch has report called with each new list, until ctx ends. It must not block. It may call report before it
	// returns, and should if it has a list already: clients wait for the first call. Make one call at a time, off the loops.
	//
	// A list is whole, and belongs to the pool. A nil list with an error leaves the last one in force.
	// An empty list with an error says why there is no upstream.
	Watch(ctx context.Context, report func([]Found, error))

	sourceOptions() *SourceOptions
}

// Found is an upstream that a [Source] has found.
type Found struct {
	// Address is host:port, or unix//path. A host that ends in a dot is looked up with no search domain.
	Address string

	// Weight multiplies that of the source's options. Zero counts as 1, and a negative one as 0.
	Weight int

	// Priority, from 0 to 65535, makes it a backup for those with a lower number.
	Priority int

	// Backup is as in [Options].
	Backup bool

	// ServerName is what TLS verifies. Default: the address's host.
	ServerName string
}

// CanonicalAddress returns the one spelling by which an upstream is known, or an error if the text cannot be its address.
func CanonicalAddress(text string) (string, error) {
	to, err := parseTarget(text)
	return to.Name, err
}

// SourceOptions apply to each upstream that a [Source] finds.
type SourceOptions struct {
	// Resolver has the name servers to ask. Default: the pool's.
	Resolver Resolver `json:"resolver,omitzero"`

	// Versions are the IP versions to look up. Default: both.
	Versions Versions `json:"versions,omitzero"`

	Options

	servers resolve.Servers
	version string
}

// A Resolver lists name servers.
type Resolver struct {
	Addresses []string `json:"addresses,omitempty"`
}

// Versions are IP versions.
type Versions struct {
	IPv4 bool `json:"ipv4,omitempty"`
	IPv6 bool `json:"ipv6,omitempty"`
}

func (o *SourceOptions) sourceOptions() *SourceOptions { return o } //nolint:unused // modules in other packages embed it

// NameServers returns the name servers that apply, each as network/host:port, or none for the system's. Call it from Watch.
func (o *SourceOptions) NameServers() []string { return strings.Fields(string(o.servers)) }

// IPVersion returns "4" or "6" if the options leave only that one, and otherwise "". Call it from Watch.
func (o *SourceOptions) IPVersion() string { return o.version }

func (o *SourceOptions) settle(poolServers resolve.Servers) error {
	own, err := names.ParseServers(o.Resolver.Addresses)
	if err != nil {
		return err
	}
	version := map[Versions]string{{IPv4: true}: "4", {IPv6: true}: "6"}[o.Versions]
	network, err := narrowNetwork("tcp"+version, o.ResolverPreference)
	o.servers, o.version = cmp.Or(own, poolServers), strings.TrimPrefix(network, "tcp")
	return err
}

func sourceModules() moduleKind[Source] {
	return moduleKind[Source]{"ioloop.sources", "source", "source"}
}

// A loadedSource is a Source as its pool uses it.
type loadedSource struct {
	module  Source
	name    string
	key     string // the same for the same config
	options *Options
	servers resolve.Servers
}

func loadSources(ctx caddy.Context, list []json.RawMessage, poolServers resolve.Servers) (sources []*loadedSource, err error) {
	for _, config := range list {
		module, name, err := sourceModules().load(ctx, config)
		if err != nil {
			return nil, fmt.Errorf("dynamic: %w", err)
		}
		if described, ok := module.(fmt.Stringer); ok {
			name += " " + described.String()
		}
		options := module.sourceOptions()
		if err := options.settle(poolServers); err != nil {
			return nil, fmt.Errorf("dynamic %s: %w", name, err)
		}
		key := keyOf([]any{config, name, options.servers})
		sources = append(sources, &loadedSource{module, "dynamic " + name, key, &options.Options, options.servers})
	}
	return sources, nil
}

func (s *loadedSource) String() string { return s.name }

// Watch is the module's, and logs each of its problems once.
func (s *loadedSource) Watch(ctx context.Context, report func([]Found, error)) {
	var problem string
	s.module.Watch(ctx, func(list []Found, err error) {
		switch {
		case ctx.Err() != nil:
			return
		case err != nil && err.Error() != problem:
			problem = err.Error()
			layer4.Log().Warn(s.name+" gives no list of upstreams", zap.Error(err))
		case err == nil && problem != "":
			problem = ""
			layer4.Log().Info(s.name + " gives a list again")
		}
		if list == nil && err == nil {
			list = []Found{}
		}
		report(list, err)
	})
}

// A placement is what a source has found, in the pool's terms.
type placement struct {
	target   Address
	hostName string // to resolve; empty unless the host is a name
	tlsHost  string
	weight   int // a factor
	priority int // to add
}

// place puts an upstream on "tcp" or "udp", unless it is a Unix socket.
func (s *loadedSource) place(f Found, network string) (placement, error) {
	to, err := parseTarget(f.Address)
	if err != nil {
		return placement{}, err
	}
	p := placement{weight: max(cmp.Or(f.Weight, 1), 0), priority: min(max(f.Priority, 0), backupPriority-1)}
	if f.Backup && !s.options.Backup {
		p.priority += backupPriority
	}
	if to.Network != "unix" {
		version := strings.TrimLeft(to.Network, "tcpud")
		if !to.Literal.IsValid() {
			p.hostName, version = to.Host, cmp.Or(version, s.module.sourceOptions().version)
		}
		to = tcpTarget(network+version, strings.TrimSuffix(to.Host, "."), to.Port())
	}
	p.target, p.tlsHost = to, cmp.Or(f.ServerName, to.Host)
	return p, nil
}

// sample stands for the upstreams to come, so that their options can be checked while the config loads.
func (s *loadedSource) sample() placement {
	p, _ := s.place(Found{Address: "dynamic.invalid:1"}, "tcp")
	return p
}
