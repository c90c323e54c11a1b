package upstream

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/netaddr"
)

// NewPools is NewPool for a handler that also takes sessions. It makes a pool for each kind of client that can reach the
// handler, and leaves the other nil. The two share their members' counts and drain switches, and their active checks.
func NewPools(ctx caddy.Context, config Config) (streams, datagrams *Pool, err error) {
	networks := layer4.NetworksOf(ctx)
	if networks&layer4.Datagrams != 0 {
		var own Config // provisioning fills a config in
		encoded, err := json.Marshal(config)
		if err := errors.Join(err, json.Unmarshal(encoded, &own)); err != nil {
			return nil, nil, err
		}
		if datagrams, err = newPool(ctx, own, true); err != nil {
			return nil, nil, err
		}
	}
	if networks&layer4.Streams != 0 {
		streams, err = newPool(ctx, config, false)
	}
	return streams, datagrams, err
}

// provisionNetworks refuses the options that do not suit the clients that reach the handler.
func (p *Pool) provisionNetworks(networks layer4.Networks) error {
	if networks&layer4.Datagrams == 0 {
		if p.config.ProxyProtocolFirst {
			return errors.New("proxy_protocol: first is for UDP, and no session comes here; remove it")
		}
		return nil
	}
	if p.datagrams && networks&layer4.Streams != 0 {
		p.Route += "/udp"
	}
	switch {
	case p.config.HeaderVersion() == 1:
		return errors.New("proxy_protocol: version 1 cannot describe UDP; write v2")
	case p.config.ProxyProtocolFirst && p.config.HeaderVersion() == 0:
		return errors.New(`"proxy_protocol_first" needs a header; add "proxy_protocol": "v2"`)
	}
	p.hasUDP = true
	return nil
}

// network returns the pool's network of the same IP version as a TCP or UDP one.
func (p *Pool) network(like string) string {
	switch {
	case like == "unix":
		return like
	case p.datagrams:
		return "udp" + ipVersion(like)
	}
	return "tcp" + ipVersion(like)
}

// ipVersion returns "4", "6", or "" for a network that has both.
func ipVersion(network string) string { return network[len(strings.TrimRight(network, "46")):] }

// checkNetwork refuses an address that is written with a network that the pool's clients do not have.
func (p *Pool) checkNetwork(address string) error {
	network, rest, written := strings.Cut(address, "/")
	switch network = strings.ToLower(strings.TrimSpace(network)); {
	case written && p.datagrams && network == "unix":
		return errors.New("a Unix socket cannot take UDP sessions; give the udp/ address a server of its own")
	case written && p.datagrams && strings.HasPrefix(network, "tcp"):
		return fmt.Errorf("a TCP upstream cannot take UDP sessions; write %s, which has each client's own network", rest)
	case written && !p.datagrams && netaddr.IsUDP(network):
		return fmt.Errorf("a UDP upstream cannot take TCP connections; write %s, which has each client's own network, or listen only on udp/", rest)
	}
	return nil
}
