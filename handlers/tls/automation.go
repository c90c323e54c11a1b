package tls

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/caddy/v2/modules/caddytls"
	"github.com/caddyserver/certmagic"
	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/internal/caddycompat"
	"github.com/caddy-ioloop/ioloop/internal/root"
	"github.com/caddy-ioloop/ioloop/internal/servername"
	"github.com/caddy-ioloop/ioloop/layer4"
)

// An automation is what the tls handlers of one config know of its certificates. Caddy's cache
// serves all of them and the sites, and prefers a name to a wildcard, whoever issued it.
type automation struct {
	app      *caddytls.TLS
	policies []*caddytls.AutomationPolicy // without those that the handlers add

	sites                   nameSet // and the names of tls_automate_names
	soleSite                string
	defaultSNI, fallbackSNI string

	internal, public nameSet // the handlers' names, by issuer
	internalNames    map[string]*internalName
	defaultIssuer    *caddytls.InternalIssuer
}

// shared is what the tls handlers of all a process's configs share.
type shared struct {
	automations     sync.Map      // by *caddytls.TLS
	detachedLookups chan struct{} // a place for each goroutine that still waits for a certificate after its handshake has ended
}

const maxDetachedLookups = 1024

func sharedOf(ctx caddy.Context) *shared {
	return root.Get(root.Of(ctx), func(*root.Root) *shared { return &shared{detachedLookups: make(chan struct{}, maxDetachedLookups)} })
}

func automationOf(ctx caddy.Context) (*automation, error) {
	app, err := ctx.App("tls")
	if err != nil {
		return nil, err
	}
	web, err := ctx.AppIfConfigured("http") // which adds its policies, and may provision a handler in a wrapper
	if err != nil && !errors.Is(err, caddy.ErrNotConfigured) {
		return nil, err
	}
	automations := &sharedOf(ctx).automations
	if known, ok := automations.Load(app); ok {
		return known.(*automation), nil
	}

	a := &automation{app: app.(*caddytls.TLS), internalNames: map[string]*internalName{}}
	a.policies = slices.Clone(a.app.Automation.Policies)
	if web, ok := web.(*caddyhttp.App); ok {
		for _, name := range slices.Sorted(maps.Keys(web.Servers)) {
			a.addSites(web.Servers[name])
		}
		a.soleSite = soleName(slices.Collect(maps.Keys(a.sites.names)))
	}
	automated, err := caddycompat.AutomatedNames(a.app)
	if err != nil {
		ctx.Logger().Warn("a name that only the tls app automates may be taken for one with no certificate", zap.Error(err))
	}
	for _, name := range automated {
		a.sites.add(servername.Clean(name))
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

// automate arranges for the names' certificates, and returns the names with nil for those that another issuer serves.
func (a *automation) automate(ctx caddy.Context, names []string, internal bool) (map[string]*internalName, error) {
	if len(a.internalNames)+len(a.public.names) == 0 {
		app, err := layer4.AppOf(ctx)
		if err != nil {
			return nil, err
		}
		app.OnStart(a.manage)
	}
	automated := map[string]*internalName{}
	var needPolicy []string
	for _, name := range names {
		existing := a.policyFor(name)
		if !internal && !issuesInternally(existing) && (namesSubjects(existing) || certmagic.SubjectQualifiesForPublicCert(name)) {
			if err := a.addPublic(name); err != nil {
				return nil, err
			}
			automated[name] = nil
			continue
		}
		if a.internalNames[name] == nil {
			issuer, err := a.internalIssuer(ctx, existing)
			if err != nil {
				return nil, err
			}
			a.internalNames[name] = &internalName{name: name, issuer: issuer, private: a.overlapsAnotherIssuer(name, existing)}
			a.internal.add(name)
			if !issuesInternally(existing) {
				needPolicy = append(needPolicy, name)
			}
		}
		automated[name] = a.internalNames[name]
	}
	return automated, a.addPolicy(needPolicy)
}

// addPublic makes private the names of earlier handlers that this one overlaps.
func (a *automation) addPublic(name string) error {
	a.public.add(name)
	for _, other := range a.internal.overlapping(name) {
		n := a.internalNames[other]
		n.private = true
		if old := n.policy; old != nil {
			n.policy = nil
			a.app.Automation.Policies = slices.DeleteFunc(a.app.Automation.Policies, func(p *caddytls.AutomationPolicy) bool { return p == old })
			if err := a.addPolicy(old.SubjectsRaw); err != nil {
				return err
			}
		}
	}
	return nil
}

// addPolicy has Caddy use its own CA for those of the names that are not private.
func (a *automation) addPolicy(names []string) error {
	policy := &caddytls.AutomationPolicy{Issuers: []certmagic.Issuer{a.defaultIssuer}}
	for _, name := range names {
		if n := a.internalNames[name]; !n.private {
			n.policy, policy.SubjectsRaw = policy, append(policy.SubjectsRaw, name)
		}
	}
	if len(policy.SubjectsRaw) == 0 {
		return nil
	}
	return a.app.AddAutomationPolicy(policy)
}

func (a *automation) internalIssuer(ctx caddy.Context, existing *caddytls.AutomationPolicy) (certmagic.Issuer, error) {
	if issuesInternally(existing) {
		return existing.Issuers[0], nil
	}
	if a.defaultIssuer != nil {
		return a.defaultIssuer, nil
	}
	a.defaultIssuer = new(caddytls.InternalIssuer)
	return a.defaultIssuer, a.defaultIssuer.Provision(ctx)
}

// overlapsAnotherIssuer reports whether an internal certificate in Caddy's cache could be served in place of another issuer's.
func (a *automation) overlapsAnotherIssuer(name string, existing *caddytls.AutomationPolicy) bool {
	onDemand := existing != nil && existing.OnDemand && certmagic.SubjectQualifiesForPublicCert(name)
	loaded := a.app.HasCertificateForSubject(name) // from a file, since Caddy manages none until it starts
	if loaded || len(a.public.overlapping(name)) > 0 || (onDemand || namesSubjects(existing)) && !issuesInternally(existing) {
		return true
	}
	return slices.ContainsFunc(a.sites.overlapping(name), func(site string) bool { return !issuesInternally(a.policyFor(site)) })
}

// manage has Caddy obtain and renew all the certificates that go in its cache.
func (a *automation) manage() error {
	names := map[string]struct{}{}
	for name := range a.public.names {
		names[name] = struct{}{}
	}
	for name, n := range a.internalNames {
		if !n.private {
			names[name] = struct{}{}
		}
	}
	return a.app.Manage(names)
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

func namesSubjects(p *caddytls.AutomationPolicy) bool { return p != nil && len(p.Subjects()) > 0 }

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
		for _, wildcard := range patternsFor(name)[1:] {
			s.covered[wildcard] = append(s.covered[wildcard], name)
		}
	}
}

// overlapping returns the members that match name, or that name matches.
func (s *nameSet) overlapping(name string) []string {
	return append(slices.DeleteFunc(patternsFor(name), func(pattern string) bool { return !s.names[pattern] }), s.covered[name]...)
}

// patternsFor returns a name and the wildcards that match it, the closest first.
func patternsFor(name string) []string {
	patterns := []string{name}
	labels := strings.Split(name, ".")
	for i, label := range labels {
		if label != "*" {
			labels[i] = "*"
			patterns = append(patterns, strings.Join(labels, "."))
		}
	}
	return patterns
}
