package pool

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/upstream/internal/sticky"
)

// keyOf reports false for a client that has neither a text nor an IP address. A first byte keeps the two kinds apart.
func keyOf(c *layer4.Client, key layer4.Template) (sticky.Key, bool) {
	identity := make([]byte, 1, 64)
	if text, err := key.Expand(c); err == nil && text != "" {
		identity[0] = 1
		return sticky.KeyOf(append(identity, strings.ToLower(text)...)), true
	}
	ip := c.RemoteAddr().Addr()
	bytes := ip.As16()
	return sticky.KeyOf(append(identity, bytes[:]...)), ip.IsValid()
}

// recall reports whether the client's remembered upstream settles the choice. Otherwise the policy finds it another.
func (s *search) recall(c *chosen, snap *snapshot, at time.Duration) bool {
	c.key, c.keyed = keyOf(s.client, snap.pool.plan.StickyKey)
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

	return s.keep(c, m, snap, at)
}

// keep reports whether the client stays with its remembered member. It may have to wait for it, or be refused.
func (s *search) keep(c *chosen, m *member, snap *snapshot, at time.Duration) bool {
	open := c.memory.Open && m.count.open.Load() > 0 // an old process tells of its keys and of its counts apart

	// Another server's data port may be another user's transfer.
	tied := open || c.memory.Proven && s.onOtherPort(m)
	isTransfer := open && s.onOtherPort(m)
	condition, checkedBy := m.condition(), s.arrived+snap.pool.plan.Patience
	switch {
	case condition.has(isChecking) && at < checkedBy:
		c.undecidedUntil = checkedBy
	case condition.has(isDown | isChecking), !open && (condition.has(isDraining) || !condition.has(isListed)):
		return false
	case !isTransfer && snap.hasBetterThan(m, s.network):
		return false
	case s.round.excludes(m):
		c.bound = tied
		return tied
	case !tied && condition.has(failsTCP<<s.network) && snap.pool.census[s.network].hasAny(working):
		return false
	case m.full() || s.wait == nil && m.count.queue.HasLine():
		c.full, c.queue, c.why = true, &m.count.queue, fmt.Errorf("upstream %s, which this client sticks to, has its max_connections", m.Address.Name)
	default:
		c.member, c.by, c.bound = m, "sticky", open
	}
	return true
}

// isRemembered reports whether the client has its own upstream, and so takes nothing from those that wait for any.
func (s *search) isRemembered() bool {
	var c chosen
	snap := s.live.snapshot.Load()
	return snap.pool.config.Sticky != nil && s.recall(&c, snap, s.arrived)
}

// hasBetterThan reports whether m is a backup, and a member that it stands in for could take a client.
func (snap *snapshot) hasBetterThan(m *member, n network) bool {
	for _, t := range snap.tiers {
		if t.priority >= m.Priority {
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
	lease.sticky = s.live.sticky.Hold(c.key, c.memory, c.member.Address.Name, c.member)
	return lease.sticky != nil
}
