package matchers

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
)

var requestSource = &layer4.Source{
	Providers: "an http matcher", AwaitProvides: true, IgnoreCase: true,
	Await: func(c *layer4.Client, peeked []byte) layer4.Verdict {
		if c.IsDatagram() {
			return layer4.No
		}
		_, verdict := peekRequest(c, peeked)
		return verdict
	},
}

type hostKey struct{}

func init() {
	layer4.RegisterPlaceholder("l4.http.host", requestSource, func(c *layer4.Client) (string, bool) {
		host, _ := c.Value(hostKey{}).(string)
		return host, host != ""
	})
}

// HTTP matches an HTTP/1 request's head, or HTTP/2's first headers. Its JSON is
// a list of sets of Caddy's http.matchers, one of which must match if there are any.
type HTTP struct {
	SetsRaw caddyhttp.RawMatcherSets `json:"-" caddy:"namespace=http.matchers"`

	sets caddyhttp.MatcherSets
}

// CaddyModule implements caddy.Module.
func (*HTTP) CaddyModule() caddy.ModuleInfo { return moduleInfo[HTTP]("http") }

// MarshalJSON implements json.Marshaler.
func (m *HTTP) MarshalJSON() ([]byte, error) {
	return json.Marshal(append(caddyhttp.RawMatcherSets{}, m.SetsRaw...))
}

// UnmarshalJSON implements json.Unmarshaler.
func (m *HTTP) UnmarshalJSON(text []byte) error { return json.Unmarshal(text, &m.SetsRaw) }

// Provision implements caddy.Provisioner.
func (m *HTTP) Provision(ctx caddy.Context) error {
	requestSource.Provide(ctx)
	if len(m.SetsRaw) == 0 || slices.ContainsFunc(m.SetsRaw, func(set caddy.ModuleMap) bool { return len(set) == 0 }) {
		return nil // any request will do
	}
	if err := refuseBlocking(m.SetsRaw); err != nil {
		return err
	}
	loaded, err := ctx.LoadModule(m, "SetsRaw")
	if err != nil {
		return err
	}
	return m.sets.FromInterface(loaded)
}

// nonBlocking are the http.matchers that are known to use no disk and no network.
var nonBlocking = []string{
	"client_ip", "expression", "header", "header_regexp", "host", "method", "not", "path",
	"path_regexp", "protocol", "query", "remote_ip", "tls", "url_pattern", "vars", "vars_regexp",
}

var fileFunction = regexp.MustCompile(`\bfile\s*\(`)

func refuseBlocking(sets caddyhttp.RawMatcherSets) error {
	const advice = "which would hold up every connection on the loop; match it in a site"
	for _, set := range sets {
		for name, config := range set {
			var inner caddyhttp.RawMatcherSets
			switch _, unknown := caddy.GetModule("http.matchers." + name); {
			case name == "file", name == "expression" && fileFunction.Match(config):
				return errors.New("file reads the disk, " + advice)
			case bytes.Contains(config, []byte("{file.")):
				return fmt.Errorf("%s: {file.*} is read for each request, %s, or use {env.*}", name, advice)
			case unknown != nil:
				return fmt.Errorf("%s: unknown matcher; %s", name, directive.Suggest(name, nonBlocking))
			case !slices.Contains(nonBlocking, name):
				return fmt.Errorf("%s is not one of Caddy's own matchers and may block, %s", name, advice)
			case name == "not" && json.Unmarshal(config, &inner) == nil:
				if err := refuseBlocking(inner); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// Match implements layer4.Matcher.
func (m *HTTP) Match(c *layer4.Client, peeked []byte) layer4.Verdict {
	memo, verdict := peekRequest(c, peeked)
	if verdict != layer4.Yes || len(m.sets) == 0 {
		return verdict
	}
	if !memo.prepared {
		memo.request, memo.prepared = prepare(c, memo.request), true
	}
	matched, err := m.sets.AnyMatchWithError(memo.request)
	if err != nil {
		layer4.Log().Warn("an http matcher failed, and does not match", c.LogField(), zap.Error(err))
	}
	return verdictOf(matched && err == nil)
}

// prepare gives a request what Caddy's server would.
func prepare(c *layer4.Client, request *http.Request) *http.Request {
	// Caddy's address matchers would log a Unix socket's lack of one, on the loop.
	remote := cmp.Or(c.RemoteAddr(), netip.AddrPortFrom(netip.IPv6Unspecified(), 0))
	request.RemoteAddr, request.TLS = remote.String(), c.TLS()
	ctx := context.WithValue(context.Background(), http.LocalAddrContextKey, eventloop.NetAddr(c.LocalAddr()))
	request = caddyhttp.PrepareRequest(request.WithContext(ctx), caddy.NewReplacer().WithoutFile(), nil, nil)
	caddyhttp.SetVar(request.Context(), caddyhttp.ClientIPVarKey, remote.Addr().String())
	return request
}

// UnmarshalCaddyfile reads `http [<matcher>]`, or a block of Caddy's request matchers.
func (m *HTTP) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	line := directive.Read(d)
	if err := checkRequestMatchers(line); err != nil {
		return err
	}
	d = line.Dispenser()
	d.Next()
	set, err := caddyhttp.ParseCaddyfileNestedMatcherSet(d)
	if err != nil {
		for _, matcher := range line.RestOrBlock() {
			if strings.Contains(err.Error(), "not registered: http.matchers."+matcher.Name) {
				return matcher.Errorf("unknown matcher; %s", directive.Suggest(matcher.Name, nonBlocking))
			}
		}
	}
	if len(set) > 0 {
		m.SetsRaw = append(m.SetsRaw, set)
	}
	return err
}

var _ caddy.Provisioner = (*HTTP)(nil)
