package checks

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/miekg/dns"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/exchange"
	"github.com/caddy-ioloop/ioloop/internal/servername"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/dial"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
	"github.com/caddy-ioloop/ioloop/layer4/upstream"
)

func init() { caddy.RegisterModule(DNS{}) }

// DNS passes a name server that answers a query with anything but SERVFAIL or REFUSED.
type DNS struct {
	// Query is the name whose IPv4 addresses are asked for. Default: ".", the root.
	Query string `json:"query,omitempty"`

	Encryption

	name string
}

// CaddyModule implements caddy.Module.
func (DNS) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "ioloop.checks.dns", New: func() caddy.Module { return new(DNS) }}
}

// UnmarshalCaddyfile reads:
//
//	health_protocol dns {
//		query <name>
//		tls_...
//	}
func (c *DNS) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	return directive.Read(d).OnlyOptions(dial.TLSOptions(&c.TLS, directive.Options{"query": directive.String(&c.Query)}))
}

// Provision implements caddy.Provisioner.
func (c *DNS) Provision(ctx caddy.Context) error {
	name, err := layer4.ExpandGlobals(cmp.Or(c.Query, "."))
	if err != nil {
		return fmt.Errorf("query: %w", err)
	}
	if _, fits := dns.IsDomainName(name); !fits || name != "." && !servername.IsHost(name) {
		return fmt.Errorf("query: %q is not a name; write for example query example.com", name)
	}
	c.name = dns.Fqdn(name)
	return c.Encryption.Provision(ctx)
}

// Start implements upstream.HealthCheck.
func (c *DNS) Start(owner eventloop.Owner, t *upstream.Target) *eventloop.Future[struct{}] {
	query := new(dns.Msg).SetQuestion(c.name, dns.TypeA)
	packed, _ := query.Pack() // Provision has checked the name
	if t.UDP && c.TLS == nil {
		return askByDatagram(owner, t, string(packed), func(datagram []byte) (bool, error) {
			isAnswer, err := judgeDNS(query, datagram)
			if err != nil {
				err = fmt.Errorf("the answer %w", err)
			}
			return isAnswer, err
		})
	}
	c.encrypt(t)
	const sizeField = 2
	step := exchange.Step{Awaits: "the answer", Send: string(binary.BigEndian.AppendUint16(nil, uint16(len(packed)))) + string(packed)}
	step.Reply = func(in []byte) (int, error) {
		if len(in) < sizeField+dnsHeaderSize {
			return 0, nil
		}
		_, err := judgeDNS(query, in[sizeField:])
		return len(in), err
	}
	return converse(owner, t, &exchangeDialogue{steps: exchange.Exchange{step}})
}

const dnsHeaderSize = 12

// judgeDNS goes by the header alone, since the rest may have been cut short.
func judgeDNS(query *dns.Msg, message []byte) (isAnswer bool, err error) {
	var reply dns.Msg
	if reply.Unpack(message[:min(len(message), dnsHeaderSize)]) != nil || !reply.Response || reply.Id != query.Id {
		return false, exchange.Unexpected(message)
	}
	if reply.Rcode == dns.RcodeServerFailure || reply.Rcode == dns.RcodeRefused {
		return true, errors.New("is " + dns.RcodeToString[reply.Rcode])
	}
	return true, nil
}
