// Package httpservice is for handlers that ask an HTTP service about a connection.
// It has their common options, fills in and escapes a request's placeholders, keeps
// a client on each loop, and reports how the requests went.
package httpservice

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"
	"golang.org/x/net/idna"

	"github.com/caddy-ioloop/ioloop/eventloop/httpclient"
	"github.com/caddy-ioloop/ioloop/internal/servername"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/dial"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
)

// Config is the part of a handler's config that names its service. Embed it.
type Config struct {
	// URL is absolute. Its path and its query's values may have placeholders.
	URL string `json:"url"`

	// Headers are sent with each request. Their values may have placeholders.
	Headers http.Header `json:"headers,omitempty"`

	// Timeout bounds a request: the queue, DNS, connecting, TLS, redirects and the body.
	Timeout caddy.Duration `json:"timeout,omitempty"`

	// TLS is for an https URL. Default: the system's authorities, and the URL's host as the server name.
	TLS *dial.TLS `json:"tls,omitempty"`

	// Via is a proxy to dial through, which resolves the name: socks5://[<user>:<password>@]<host>:<port>, or the same with http://.
	Via string `json:"via,omitempty"`
}

// ReadCaddyfile reads a handler's directive, whose block may also have the options in own:
//
//	<handler> <url> {
//		header <name> <value>
//		timeout <duration>
//		via <url>
//		tls_...
//	}
func (c *Config) ReadCaddyfile(line directive.Line, own directive.Options) error {
	if len(line.Args) != 1 {
		return line.Errorf("takes one URL; write for example %s http://localhost:8080/path", line.Name)
	}
	c.URL = line.Args[0]
	options := directive.Options{"header": c.readHeader, "timeout": directive.Duration(&c.Timeout), "via": dial.ViaOption(&c.Via)}
	maps.Copy(options, own)
	if err := line.Options(dial.TLSOptions(&c.TLS, options)); err != nil {
		return err
	}
	if address, err := url.Parse(c.URL); err == nil && address.Host != "" {
		host, _ := idna.ToASCII(address.Hostname())
		if _, err := netip.ParseAddr(host); err != nil && (!servername.IsHost(host) || strings.HasSuffix(address.Host, ":")) {
			return line.Errorf("%q is not a host name or an IP address; write for example http://localhost:8080/path", address.Host)
		}
	}
	return nil
}

func (c *Config) readHeader(line directive.Line) error {
	if len(line.Args) != 2 {
		return line.Errorf(`takes a name and one value; write for example header Authorization "Bearer 123"`)
	}
	if c.Headers == nil {
		c.Headers = http.Header{}
	}
	c.Headers.Add(line.Args[0], line.Args[1])
	return line.NoBlock()
}

// A Use is how a handler uses its service.
type Use struct {
	// Handler is the handler's name, for logs and metrics.
	Handler string
	// Request has what all requests share. Its Timeout is the default one.
	Request httpclient.Request
	// Body may have placeholders.
	Body string
	// Lines allows {l4.line}.
	Lines bool
	// MaxQueued is as in [httpclient.Options].
	MaxQueued int
}

// Provision compiles the request. Call the Service's Retire from the handler's Cleanup.
func (c *Config) Provision(ctx caddy.Context, use Use) (*Service, error) {
	if c.Timeout < 0 {
		return nil, errors.New("timeout is negative; write for example 5s")
	}
	s := &Service{request: use.Request, options: httpclient.Options{MaxQueued: use.MaxQueued}}
	s.request.Timeout = cmp.Or(time.Duration(c.Timeout), s.request.Timeout)

	var own []string
	if use.Lines {
		own = []string{linePlaceholder}
	}
	var err error
	s.url, err = compileURL(c.URL, own)
	if err != nil {
		return nil, err
	}
	if err := s.compileHeaders(c.Headers, own); err != nil {
		return nil, err
	}
	s.body, err = compileBody(use.Body, s.contentType(), own)
	if err != nil {
		return nil, fmt.Errorf("body: %w", err)
	}
	s.url.require(ctx)
	s.body.require(ctx)
	for _, field := range s.varying {
		field.value.require(ctx)
	}
	sample := s.request
	sample.URL = s.url.sample()
	if err := sample.Validate(); err != nil {
		return nil, err
	}
	address, err := url.Parse(sample.URL)
	if err != nil {
		return nil, err
	}
	if err := s.provisionDial(ctx, c, address); err != nil {
		return nil, err
	}
	s.name, s.reporter = address.Host, newReporter(use.Handler, address.Host)
	return s, nil
}

func (s *Service) compileHeaders(headers http.Header, own []string) error {
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		for _, text := range headers[name] {
			parts, err := layer4.CompileTemplate(text, own...)
			if err != nil {
				return fmt.Errorf("header %s: %w", name, err)
			}
			value := escapeAll(parts, appendHeaderValue)
			if _, fixed := parts.Fixed(); !fixed {
				if strings.EqualFold(name, "Host") {
					return errors.New("header Host has a placeholder, which would let a client choose the site; write a fixed name")
				}
				s.varying = append(s.varying, varyingField{len(s.request.Header), value})
			}
			s.request.Header = append(s.request.Header, httpclient.Field{Name: name, Value: value.sample()})
		}
	}
	return nil
}

func (s *Service) contentType() string {
	for _, field := range s.request.Header {
		if strings.EqualFold(field.Name, "Content-Type") {
			return field.Value
		}
	}
	return ""
}
