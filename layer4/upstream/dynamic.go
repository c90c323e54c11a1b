package upstream

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddy-ioloop/ioloop/internal/servername"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
)

const (
	sourceA   = "a"
	sourceSRV = "srv"

	dynamicExamples = "write for example dynamic a app.internal 8080, or dynamic srv _app._tcp.internal"
)

// A Dynamic finds upstreams in DNS, and follows it as it changes.
type Dynamic struct {
	// Source is "a", for an upstream at each of a name's addresses, or "srv", for one for each SRV record.
	Source string `json:"source"`

	// Name is the name to look up.
	Name string `json:"name,omitempty"`

	// Port is that of the addresses of "a".
	Port string `json:"port,omitempty"`

	// Service and Proto, for "srv", make the name _service._proto.name.
	Service string `json:"service,omitempty"`
	Proto   string `json:"proto,omitempty"`

	// Refresh is the time from one lookup to the next. Default: 5s.
	Refresh caddy.Duration `json:"refresh,omitempty"`

	// Resolver has the name servers to ask. Default: the pool's.
	Resolver Resolver `json:"resolver,omitzero"`

	// Versions are the IP versions to look up. Default: both.
	Versions Versions `json:"versions,omitzero"`

	Options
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

// A DynamicList may be written in JSON as one object, as in Caddy's reverse_proxy.
type DynamicList []*Dynamic

// UnmarshalJSON implements json.Unmarshaler.
func (list *DynamicList) UnmarshalJSON(encoded []byte) error {
	if bytes.HasPrefix(encoded, []byte("{")) {
		encoded = fmt.Appendf(nil, "[%s]", encoded)
	}
	return caddy.StrictUnmarshalJSON(encoded, (*[]*Dynamic)(list))
}

// readDynamic reads:
//
//	dynamic a [<name> <port>] | srv [<name>] {
//		name <name>
//		port <port>
//		service <service>
//		proto tcp|udp
//		refresh <duration>
//		resolvers <address>...
//		versions ipv4|ipv6...
//		<an upstream's options>
//	}
func (c *Config) readDynamic(l directive.Line) error {
	if len(l.Args) == 0 {
		return l.Errorf("needs a source; %s", dynamicExamples)
	}
	d := &Dynamic{Source: strings.ToLower(l.Args[0])}
	own := directive.Options{
		"refresh":   directive.Duration(&d.Refresh),
		"resolvers": directive.List(&d.Resolver.Addresses),
		"versions":  d.Versions.read,
	}
	fields, names := []*string{&d.Name, &d.Port}, []string{"name", "port"}
	if d.Source == sourceSRV {
		fields, names = fields[:1], names[:1]
		own["service"], own["proto"] = directive.String(&d.Service), directive.Choice(&d.Proto, "tcp", "udp")
	}
	if len(l.Args) > 1+len(fields) {
		return l.Errorf("has too many arguments; %s", dynamicExamples)
	}
	for i, field := range fields {
		if i+1 < len(l.Args) {
			*field = l.Args[i+1]
		} else {
			own[names[i]] = directive.String(field)
		}
	}
	if err := l.Options(d.with(own)); err != nil {
		return err
	}
	if err := d.checkFields(); err != nil {
		return l.Errorf("%w", err)
	}
	c.Dynamic = append(c.Dynamic, d)
	return nil
}

func (v *Versions) read(l directive.Line) error {
	for _, version := range l.List() {
		switch strings.ToLower(version) {
		case "ipv4":
			v.IPv4 = true
		case "ipv6":
			v.IPv6 = true
		default:
			return l.Errorf("%q is not an IP version; write ipv4, ipv6 or both", version)
		}
	}
	return directive.Strings(new([]string))(l)
}

func (d *Dynamic) checkFields() error {
	switch srv := d.Source == sourceSRV; {
	case !srv && d.Source != sourceA:
		return fmt.Errorf("%q is not a source; %s", d.Source, dynamicExamples)
	case d.Name == "" || !srv && d.Port == "":
		return errors.New("needs a name and, for a, a port after a space; " + dynamicExamples)
	case srv && (d.Port != "" || d.Weight != nil && *d.Weight != 0):
		return errors.New("SRV records have their own ports and weights; remove the port and the weight")
	case !srv && d.Service+d.Proto != "", (d.Service == "") != (d.Proto == ""):
		return errors.New("service and proto go together, with srv; write both, or neither and the whole name")
	}
	return notNegative("refresh", d.Refresh)
}

// A source keeps a pool's entries in step with a name.
type source struct {
	model   entry // for all of them
	key     nameKey
	port    uint64
	refresh time.Duration

	// Guarded by the registry's lock.
	name    *name
	answer  *answer // that the entries are of
	entries []*entry
}

func (d *Dynamic) compile(ctx caddy.Context, p *Pool) (s *source, err error) {
	if err := d.checkFields(); err != nil {
		return nil, err
	}
	s = &source{refresh: cmp.Or(time.Duration(d.Refresh), defaultRefresh)}
	if s.model, err = d.Options.compile(ctx, p); err != nil {
		return nil, err
	}
	if len(d.Resolver.Addresses) > 0 {
		if s.model.resolvers, err = parseResolvers(d.Resolver.Addresses); err != nil {
			return nil, err
		}
	}
	network := map[Versions]string{{IPv4: true}: "tcp4", {IPv6: true}: "tcp6"}[d.Versions]
	if network, err = narrowNetwork(p.network(network), d.ResolverPreference); err != nil {
		return nil, err
	}

	host := d.Name
	if d.Service != "" {
		host = "_" + strings.TrimPrefix(d.Service, "_") + "._" + d.Proto + "." + host
	}
	host, hostErr := layer4.ExpandGlobals(host)
	port, portErr := layer4.ExpandGlobals(cmp.Or(d.Port, "1"))
	if err := cmp.Or(hostErr, portErr); err != nil {
		return nil, err
	}
	if _, err := netip.ParseAddr(host); err == nil || !servername.IsHost(host) {
		return nil, fmt.Errorf("%q is not a name to look up; %s", host, dynamicExamples)
	}
	if s.port, err = parsePort(port); err != nil {
		return nil, err
	}
	s.key = s.model.resolvers.key(network, strings.ToLower(host))
	s.key.srv, s.model.target.network = d.Source == sourceSRV, network

	sample := s.model
	sample.setTarget(tcpTarget(network, host, s.port), host)
	return s, sample.validate()
}

// A record is what an answer says of one upstream.
type record struct {
	host             string
	port             uint64
	priority, weight int
}

func (s *source) records(a *answer) (records []record) {
	for _, address := range a.addresses {
		records = append(records, record{host: address.String(), port: s.port, weight: 1})
	}
	for _, srv := range a.services {
		records = append(records, record{srv.Target, uint64(srv.Port), int(srv.Priority), int(srv.Weight)})
	}
	return records
}

// update makes the entries those of the latest answer, and returns those that have come and gone.
func (s *source) update() (added, removed []*entry) {
	before := map[record]*entry{}
	if s.answer != nil {
		for i, r := range s.records(s.answer) {
			before[r] = s.entries[i]
		}
	}
	s.answer, s.entries = s.name.answer.Load(), nil
	for _, r := range s.records(s.answer) {
		e := before[r]
		if e == nil {
			e = s.newEntry(r)
			added = append(added, e)
		}
		delete(before, r)
		s.entries = append(s.entries, e)
	}
	for _, e := range before {
		removed = append(removed, e)
	}
	return added, removed
}

func (s *source) newEntry(r record) *entry {
	e := new(s.model)
	e.weight *= r.weight
	e.priority += r.priority
	if !s.key.srv {
		e.setTarget(tcpTarget(strings.TrimRight(e.target.network, "46"), r.host, r.port), s.key.host)
		return e
	}
	to := tcpTarget(e.target.network, strings.TrimSuffix(r.host, "."), r.port)
	if e.setTarget(to, to.host); e.hostName != "" {
		e.hostName += "." // so that no search domain is tried
	}
	return e
}
