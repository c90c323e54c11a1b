// Package names has the process's DNS cache: package resolve's, with SRV records, a log, and a way through an upgrade.
package names

import (
	"fmt"
	"net/netip"

	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/handover"
	"github.com/caddy-ioloop/ioloop/internal/loglimit"
	"github.com/caddy-ioloop/ioloop/internal/resolve"
	"github.com/caddy-ioloop/ioloop/internal/root"
	"github.com/caddy-ioloop/ioloop/layer4"
)

// A Cache is the process's.
type Cache struct{ *resolve.Cache }

// Of returns a process's Cache.
func Of(r *root.Root) *Cache { return root.Get(r, newCache) }

func newCache(r *root.Root) *Cache {
	topic := loglimit.Topic("more names have stopped or begun to resolve than are logged")
	report := func(host string, err error) {
		log := layer4.Log().With(topic)
		if err != nil {
			log.Warn("the name "+host+" does not resolve", zap.Error(err))
		} else {
			log.Info("the name " + host + " resolves again")
		}
	}
	c := &Cache{resolve.New(resolve.Options{LookUpServices: lookUpServices, Report: report})}
	handover.Carry(handover.Of(r), "names", c.Export, c.Import)
	return c
}

// Resolver returns an [eventloop.Dialer]'s Resolve that asks the given servers.
func (c *Cache) Resolver(servers resolve.Servers) func(owner eventloop.Owner, network, host string) *eventloop.Future[[]netip.Addr] {
	return func(owner eventloop.Owner, network, host string) *eventloop.Future[[]netip.Addr] {
		f := eventloop.NewFuture[[]netip.Addr](owner)
		c.Resolve(resolve.QueryFor(servers, network, host), f)
		return f
	}
}

// ParseServers reads the option resolvers, which may have global placeholders.
func ParseServers(texts []string) (servers resolve.Servers, err error) {
	expanded := make([]string, len(texts))
	for i, text := range texts {
		expanded[i], err = layer4.ExpandGlobals(text)
		if err != nil {
			return "", fmt.Errorf("resolvers: %w", err)
		}
	}
	servers, err = resolve.ParseServers(expanded)
	if err != nil {
		return "", fmt.Errorf("resolvers: %w", err)
	}
	return servers, nil
}
