package upstream

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddy-ioloop/ioloop/layer4/dial"
)

const (
	defaultTryInterval  = caddy.Duration(250 * time.Millisecond)
	defaultCloseBackups = caddy.Duration(30 * time.Second)
	defaultFailDuration = caddy.Duration(10 * time.Second)

	failOnNoReply = "no_reply"
)

// Config describes a pool. A handler embeds it, and the app has one for each declared pool.
type Config struct {
	// Upstreams are the servers to choose from.
	Upstreams []*Upstream `json:"upstreams,omitempty"`

	// Dynamic has the sources that find more of them.
	Dynamic DynamicList `json:"dynamic_upstreams,omitempty" caddy:"namespace=ioloop.sources inline_key=source"`

	// Resolvers are the name servers to ask about every name here. Default: the system's.
	Resolvers []string `json:"resolvers,omitempty"`

	dial.Common

	// AllowHosts limits the hosts that placeholders may name: to these names, *.domains and IP ranges, or "*" for any.
	AllowHosts []string `json:"allow_hosts,omitempty"`

	// LoadBalancing says how an upstream is chosen.
	LoadBalancing LoadBalancing `json:"load_balancing,omitzero"`

	// Sticky, if set, sends each client where it went before. Only a declared pool can have it.
	Sticky *Sticky `json:"sticky,omitempty"`

	// Preconnect, if set, keeps connections to each upstream ready for new clients.
	Preconnect *Preconnect `json:"preconnect,omitempty"`

	// HealthChecks says how an upstream is found to be unfit.
	HealthChecks HealthChecks `json:"health_checks,omitzero"`
}

// LoadBalancing says how an upstream is chosen.
type LoadBalancing struct {
	// Selection is the [Policy] that chooses among the upstreams that are fit. Default: random.
	Selection json.RawMessage `json:"selection,omitempty" caddy:"namespace=ioloop.policies inline_key=policy"`

	// TryDuration is for how long a client waits while the upstreams are tried again and again. Default: each is tried once.
	TryDuration caddy.Duration `json:"try_duration,omitempty"`

	// TryInterval is the pause between those rounds. Default: 250ms.
	TryInterval caddy.Duration `json:"try_interval,omitempty"`

	// SlowStart is the time over which an upstream that comes up grows to its weight. Default: none.
	SlowStart caddy.Duration `json:"slow_start,omitempty"`

	// CloseBackups resets the connections to backups once a main upstream has been back for this long. Default: off.
	CloseBackups caddy.Duration `json:"close_backups,omitempty"`
}

// HealthChecks says how an upstream is found to be unfit.
type HealthChecks struct {
	// Active, if set, has each upstream checked at intervals. One that is down gets no connections.
	Active *ActiveChecks `json:"active,omitempty"`

	// Passive learns from clients' connections.
	Passive PassiveChecks `json:"passive,omitzero"`
}

// PassiveChecks learn from clients' connections.
type PassiveChecks struct {
	// FailDuration is how long a failed dial is remembered, and how often a failing upstream is tested. Zero remembers none. Default: 10s.
	FailDuration *caddy.Duration `json:"fail_duration,omitempty"`

	// MaxFails is how many remembered failures make an upstream the last to be tried. Default: 1.
	MaxFails int `json:"max_fails,omitempty"`

	// FailOn, if "no_reply", makes it a failure for an upstream to end a connection before its first byte.
	FailOn string `json:"fail_on,omitempty"`

	// UnhealthyConnectionCount is the max_connections of upstreams that have none of their own.
	UnhealthyConnectionCount int `json:"unhealthy_connection_count,omitempty"`
}

func (p PassiveChecks) failDuration() time.Duration {
	if p.FailDuration == nil {
		return time.Duration(defaultFailDuration)
	}
	return time.Duration(*p.FailDuration)
}

func notNegative[T ~int | ~int64](option string, value T) error {
	if value < 0 {
		return fmt.Errorf("%s is negative; write a value above 0, or leave it out", option)
	}
	return nil
}
