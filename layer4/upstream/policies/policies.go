// Package policies has the built-in values of lb_policy. Each works in one way, however many upstreams there are.
package policies

import "github.com/caddyserver/caddy/v2"

func init() {
	for _, policy := range []caddy.Module{
		new(Random), new(RandomChoose), new(LeastConn), new(RoundRobin), new(WeightedRoundRobin), new(First), new(IPHash), new(Hash),
	} {
		caddy.RegisterModule(policy)
	}
}

func module[T any, P interface {
	*T
	caddy.Module
}](name string) caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: caddy.ModuleID("ioloop.policies." + name), New: func() caddy.Module { return P(new(T)) }}
}
