package tls

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/caddy/v2/modules/caddytls"
	"github.com/caddyserver/certmagic"

	"github.com/caddy-ioloop/ioloop/internal/servername"
	"github.com/caddy-ioloop/ioloop/layer4"
)

// An automation is what the tls handlers of one config know of its certificates. Caddy's cache
// serves all of them and the sites, and prefers a name to a wildcard, whoever issued it.
type automation struct {
	app      *caddytls.TLS
	policies []*caddytls.AutomationPolicy // without those that the handlers add

	sites                   nameSet
	soleSite                string
	defaultSNI, fallbackSNI string

	internal, public nameSet // the handlers' names, by issuer
	managed          map[string]struct{}
}

var automations sync.Map // by *caddytls.TLS

func automationOf(ctx caddy.Context) (*automation, error) {
	app, err := ctx.App("tls")
	if err != nil {
		return nil, err
	}
	web, err := ctx.AppIfConfigured("http") // which adds its policies, and may provision a handler in a wrapper
	if err != nil && !errors.Is(err, caddy.ErrNotConfigured) {
		return nil, err
	}
	if known, ok := automations.Load(app); ok {
		return known.(*automation), nil
	}

	a := &automation{app: app.(*caddytls.TLS), managed: map[string]struct{}{}}
	a.policies = slices.Clone(a.app.Automation.Policies)
	if web, ok := web.(*caddyhttp.App); ok {
		for _, name := range slices.Sorted(maps.Keys(web.Servers)) {
			a.addSites(web.Servers[name])
		}
		a.soleSite = soleName(slices.Collect(maps.Keys(a.sites.names)))
	}
	automations.Store(app, a)
	context.AfterFunc(ctx, func() { automations.Delete(app) })
	return a, nil
}

func (a *automation) addSites(server *caddyhttp.Server) {
	if len(server.TLSConnPolicies) == 0 {
		return
	}
	// The Caddyfile's global default_sni and fallback_sni exist only in these policies.
	for _, p := range server.TLSConnPolicies {
		a.defaultSNI, a.fallbackSNI = cmp.Or(a.defaultSNI, p.DefaultSNI), cmp.Or(a.fallbackSNI, p.FallbackSNI)
	}
	replacer := caddy.NewReplacer()
	for _, route := range server.Routes {
		for _, matcher := range slices.Concat(route.MatcherSets...) {
			if hosts, ok := matcher.(*caddyhttp.MatchHost); ok {
				for _, host := range *hosts {
					a.sites.add(servername.Clean(replacer.ReplaceKnown(host, "")))
				}
			}
		}
	}
}

// automate has Caddy manage the names from when the config starts, and returns those that its own CA issues.
func (a *automation) automate(ctx caddy.Context, names []string, internal bool) (issuedInternally servername.Index, err error) {
	if len(a.managed) == 0 {
		app, err := layer4.AppOf(ctx)
		if err != nil {
			return issuedInternally, err
		}
		app.OnStart(func() error { return a.app.Manage(a.managed) })
	}

	var needPolicy []string
	for _, name := range names {
		a.managed[name] = struct{}{}
		existing := a.policyFor(name)
		named := existing != nil && len(existing.Subjects()) > 0
		switch {
		case a.internal.names[name]:
		case issuesInternally(existing):
			err = a.checkInternal(name, true)
		case !internal && (named || certmagic.SubjectQualifiesForPublicCert(name)):
			if others := a.internal.overlapping(name); len(others) > 0 {
				return issuedInternally, conflict(others[0], name)
			}
			a.public.add(name)
			continue
		case named && slices.Contains(existing.Subjects(), name):
			err = conflict(name, name)
		default:
			err, needPolicy = a.checkInternal(name, false), append(needPolicy, name)
		}
		if err != nil {
			return issuedInternally, err
		}
		a.internal.add(name)
		issuedInternally.Add(name, 0)
	}
	if len(needPolicy) > 0 {
		err = a.app.AddAutomationPolicy(&caddytls.AutomationPolicy{
			SubjectsRaw: needPolicy,
			IssuersRaw:  []json.RawMessage{json.RawMessage(`{"module":"internal"}`)},
		})
	}
	return issuedInternally, err
}

// checkInternal refuses an internal certificate that could be served in place of another issuer's.
func (a *automation) checkInternal(name string, byCaddysPolicy bool) error {
	if others := a.public.overlapping(name); len(others) > 0 {
		return conflict(name, others[0])
	}
	if a.sites.names[name] {
		if byCaddysPolicy {
			return nil
		}
		return conflict(name, name)
	}
	for _, site := range a.sites.overlapping(name) {
		// Caddy's own policy for a wildcard has settled which of the sites below it are internal.
		if !issuesInternally(a.policyFor(site)) && (!byCaddysPolicy || certmagic.MatchWildcard(name, site)) {
			return conflict(name, site)
		}
	}
	return nil
}

func conflict(internal, other string) error {
	return fmt.Errorf("the certificate for %s comes from another issuer, and its clients could get the internal one for %s; "+
		"write tls without internal, or use another name", other, internal)
}

func (a *automation) policyFor(name string) *caddytls.AutomationPolicy {
	covers := func(subject string) bool { return certmagic.MatchWildcard(name, subject) }
	for _, p := range a.policies {
		if len(p.Subjects()) == 0 || slices.ContainsFunc(p.Subjects(), covers) {
			return p
		}
	}
	return nil
}

func issuesInternally(p *caddytls.AutomationPolicy) bool {
	if p == nil || len(p.Issuers) == 0 {
		return false
	}
	_, internal := p.Issuers[0].(*caddytls.InternalIssuer)
	return internal
}

// A nameSet holds names and wildcards.
type nameSet struct {
	names   map[string]bool
	covered map[string][]string // by each wildcard that would match them
}

func (s *nameSet) add(name string) {
	if s.names == nil {
		s.names, s.covered = map[string]bool{}, map[string][]string{}
	}
	if !s.names[name] {
		s.names[name] = true
		for _, wildcard := range wildcardsFor(name) {
			s.covered[wildcard] = append(s.covered[wildcard], name)
		}
	}
}

// overlapping returns the other members that match name, or that name matches.
func (s *nameSet) overlapping(name string) []string {
	return append(slices.DeleteFunc(wildcardsFor(name), func(wildcard string) bool { return !s.names[wildcard] }), s.covered[name]...)
}

func wildcardsFor(name string) (wildcards []string) {
	labels := strings.Split(name, ".")
	for i, label := range labels {
		if label != "*" {
			labels[i] = "*"
			wildcards = append(wildcards, strings.Join(labels, "."))
		}
	}
	return wildcards
}
