package upstream

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
	"github.com/caddy-ioloop/ioloop/layer4/upstream/internal/sticky"
)

const (
	defaultStickyTTL  = caddy.Duration(30 * time.Minute)
	defaultStickyKeys = 100_000
)

var errStickyNeedsName = errors.New("sticky needs a declared pool, which outlives reloads; " +
	"write pool <name> <address>... { sticky } in the ioloop block, and proxy pool <name> here")

// Sticky sends a client to the upstream that it went to before.
type Sticky struct {
	// Key is the text, with placeholders, that a client is known by. Default, and where it has no value: its IP address.
	Key string `json:"key,omitempty"`

	// TTL is how long a key is kept after its last connection. Default: 30m.
	TTL caddy.Duration `json:"ttl,omitempty"`

	// Max is how many keys are kept. Default: 100,000.
	Max int `json:"max,omitempty"`

	key layer4.Template
}

func (c *Config) readSticky(l directive.Line) error {
	if len(l.Args) > 1 {
		return l.Errorf("takes at most a placeholder; write for example sticky {l4.tls.server_name}")
	}
	c.Sticky = &Sticky{Key: strings.Join(l.Args, "")}
	return l.Options(directive.Options{"ttl": directive.Duration(&c.Sticky.TTL), "max": directive.Count(&c.Sticky.Max)})
}

func (o *Sticky) provision() (err error) {
	o.key, err = layer4.CompileTemplate(o.Key)
	if _, fixed := o.key.Fixed(); fixed && o.Key != "" && err == nil {
		err = errors.New("its key needs a placeholder that differs between clients; write sticky alone for their IP addresses")
	}
	return cmp.Or(err, notNegative("ttl", o.TTL), notNegative("max", o.Max))
}

func (o *Sticky) ttl() time.Duration { return time.Duration(cmp.Or(o.TTL, defaultStickyTTL)) }

func (o *Sticky) most() int { return cmp.Or(o.Max, defaultStickyKeys) }

// keyOf reports false for a client that has neither a text nor an IP address. A first byte keeps the two kinds apart.
func (o *Sticky) keyOf(c *layer4.Client) (sticky.Key, bool) {
	identity := make([]byte, 1, 64)
	if text, err := o.key.Expand(c); err == nil && text != "" {
		identity[0] = 1
		return sticky.KeyOf(append(identity, strings.ToLower(text)...)), true
	}
	ip := c.RemoteAddr().Addr()
	bytes := ip.As16()
	return sticky.KeyOf(append(identity, bytes[:]...)), ip.IsValid()
}

// recall reports whether the client's remembered upstream settles the choice. Otherwise the policy finds it another.
func (s *search) recall(c *chosen, snap *snapshot, at time.Duration) bool {
	c.key, c.keyed = snap.pool.config.Sticky.keyOf(s.client)
	if !c.keyed {
		return false
	}
	c.memory = s.live.sticky.Recall(c.key)
	address, open := c.memory.Address, c.memory.Open
	m := snap.byAddress[address]
	if m == nil && open { // it has left, and a session there is not over
		m, _ = c.memory.Upstream.(*member)
	}
	if m == nil {
		if open {
			c.bound, c.why = true, fmt.Errorf("upstream %s has left, and this client has a connection open there", address)
		}
		return open
	}

	open = open && m.count.open.Load() > 0 // an old process tells of its keys and of its counts apart

	// Another server's data port may be another user's transfer.
	tied := open || c.memory.Proven && s.onOtherPort(m)
	condition, checkedBy := m.condition(), s.arrived+snap.pool.config.HealthChecks.patience()
	switch {
	case condition.has(isChecking) && at < checkedBy:
		c.undecidedUntil = checkedBy
	case condition.has(isDown | isChecking), !open && (condition.has(isDraining) || !condition.has(isListed)):
		return false
	case !(open && s.onOtherPort(m)) && snap.hasBetterThan(m, s.network):
		return false
	case s.round.excludes(m):
		c.bound = tied
		return tied
	case !tied && condition.has(failsTCP<<s.network) && snap.pool.census[s.network].hasAny(working):
		return false
	case m.full() || s.wait == nil && m.count.queue.HasLine():
		c.full, c.queue, c.why = true, &m.count.queue, fmt.Errorf("upstream %s, which this client sticks to, has its max_connections", address)
	default:
		c.member, c.by, c.bound = m, "sticky", open
	}
	return true
}

// hasBetterThan reports whether m is a backup, and a member that it stands in for could take a client.
func (snap *snapshot) hasBetterThan(m *member, n network) bool {
	for _, t := range snap.tiers {
		if t.priority >= m.priority {
			break
		}
		if slices.ContainsFunc(t.members, func(other *member) bool { return other.class(n) == available && !other.full() }) {
			return true
		}
	}
	return false
}

// remember ties a sticky client to the chosen member. It reports false if another of its connections has just changed what was recalled.
func (s *search) remember(c chosen, lease *Lease) bool {
	if !c.keyed {
		return true
	}
	lease.sticky = s.live.sticky.Hold(c.key, c.memory, c.member.target.name, c.member)
	return lease.sticky != nil
}
