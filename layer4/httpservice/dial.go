package httpservice

import (
	"cmp"
	"errors"
	"net/url"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"
	"golang.org/x/net/idna"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/eventloop/httpclient"
	"github.com/caddy-ioloop/ioloop/internal/names"
	"github.com/caddy-ioloop/ioloop/internal/root"
	"github.com/caddy-ioloop/ioloop/layer4/dial"
)

// provisionDial sets how the service's clients connect. No redirect leaves the URL's origin, so one config does.
func (s *Service) provisionDial(ctx caddy.Context, c *Config, address *url.URL) (err error) {
	var dialer dial.Dialer
	dialer.Timeout, dialer.Resolve = s.request.Timeout, names.Of(root.Of(ctx)).Resolver("")
	s.options.Dial = func(owner eventloop.Owner, origin httpclient.Origin) *eventloop.Future[*eventloop.Stream] {
		return dialer.Dial(owner, "tcp", origin.Address)
	}
	if c.Via != "" {
		dialer.Via, err = dial.LoadProxy(ctx, c.Via)
		if err != nil {
			return err
		}
	}
	if address.Scheme != "https" {
		if c.TLS != nil {
			return errors.New("the tls options need a URL that starts with https://; write that, or remove them")
		}
		return nil
	}
	options := cmp.Or(c.TLS, new(dial.TLS))
	if err := options.Provision(ctx); err != nil {
		return err
	}
	host, err := idna.ToASCII(strings.ToLower(address.Hostname()))
	if err != nil {
		return err
	}
	name, fixed := options.FixedName(host)
	if !fixed {
		return errors.New("tls_server_name cannot depend on the client, because clients share connections to the service; write a fixed name")
	}

	dialer.TLS, dialer.TLSTimeout = options.Client(name, "http/1.1"), time.Duration(options.HandshakeTimeout)
	return nil
}
