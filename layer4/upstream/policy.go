package upstream

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig"
	"github.com/cespare/xxhash/v2"

	"github.com/caddy-ioloop/ioloop/internal/clock"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
)

// leastShare is where a slow start begins.
const leastShare = 0.01

// A Policy chooses among a pool's upstreams. It is a Caddy module in the namespace ioloop.policies.
// If it implements caddyfile.Unmarshaler, that reads the rest of its lb_policy line.
type Policy interface {
	Traits() Traits

	// Selector prepares to choose among upstreams of one priority. There is at least one, and they come in the config's
	// order. It is called off the loops whenever a pool's upstreams or weights change, and may keep the slice.
	Selector(candidates []Candidate) Selector
}

// Traits are what a pool must know of its policy.
type Traits struct {
	// Weighted policies look at weights. For the others, unequal weights and the weight command are refused.
	Weighted bool
	// Repeatable policies give a client the same upstream each time, so it waits for that upstream's first check.
	Repeatable bool
	// Hashed policies choose by who the client is.
	Hashed bool
}

// A Candidate is an upstream that a [Selector] may choose.
type Candidate struct {
	Address string
	Weight  int // from 1
}

// A Selector makes a policy's choices. All loops share it, so it must not block.
type Selector interface {
	// Select returns the index of a candidate that c allows, or -1 if c allows none.
	Select(c *Choice) int
}

// A Choice is one client's view of the candidates. It is valid only during Select.
type Choice struct {
	Client *layer4.Client

	// Hash is for a hashing policy to set, before it calls Allows. An upstream that
	// is starting slowly then keeps each client that it has let in.
	Hash uint64

	members   []*member
	network   network
	classes   classes       // that will do
	round     *round        // nil before any attempt has failed
	slowStart time.Duration // zero to let everybody in
	now       time.Duration
	sawFull   bool
	holds     func(Seat) bool // see Chooser; nil for any other client
}

// Allows reports whether a candidate can take the client: it is up, is not draining or full, and has not failed this client.
func (c *Choice) Allows(i int) bool {
	m := c.members[i]
	if !c.classes.has(m.class(c.network)) || c.round.excludes(m) {
		return false
	}
	if m.full() && (c.holds == nil || !c.holds(Seat{m.seat})) {
		c.sawFull = true
		return false
	}
	return c.slowStart == 0 || c.luck(m) < c.share(m)
}

// Connections returns how many connections a candidate has. Those of one that is starting slowly count for more.
func (c *Choice) Connections(i int) float64 {
	m := c.members[i]
	open := float64(m.count.open.Load())
	if c.slowStart == 0 {
		return open
	}
	return open / c.share(m)
}

// share is the part of its weight that a member has grown to.
func (c *Choice) share(m *member) float64 {
	grown := float64(c.now-time.Duration(m.upAt.Load())) / float64(c.slowStart)
	return min(max(grown, leastShare), 1)
}

// luck is from 0 to below 1, and the same for one Hash and one member.
func (c *Choice) luck(m *member) float64 {
	var source rand.PCG
	source.Seed(c.Hash, xxhash.Sum64String(m.target.name))
	return float64(source.Uint64()>>11) / (1 << 53)
}

// pick has the policy choose a member of one of the classes. One that is starting slowly gets the client if no other can.
func (c *Choice) pick(p *Pool, t *tier, wanted classes) *member {
	if !p.census[c.network].hasAny(wanted) {
		return nil
	}
	c.members, c.classes = t.members, wanted
	c.slowStart = time.Duration(p.config.LoadBalancing.SlowStart)
	if c.slowStart > 0 {
		c.Hash, c.now = rand.Uint64(), clock.Now()
	}
	i := t.selector.Select(c)
	if i < 0 && c.slowStart > 0 {
		c.slowStart = 0
		i = t.selector.Select(c)
	}
	if i < 0 {
		return nil
	}
	return t.members[i]
}

func policyModules() moduleKind[Policy] {
	return moduleKind[Policy]{"ioloop.policies", "policy", "policy"}
}

func loadPolicy(ctx caddy.Context, selection json.RawMessage) (policy Policy, name string, err error) {
	fields := map[string]json.RawMessage{}
	if len(selection) > 0 && string(selection) != "null" && json.Unmarshal(selection, &fields) != nil {
		return nil, "", fmt.Errorf(`%s is not an object; write for example {"policy": "least_conn"}`, selection)
	}
	// A saved config may spell out a default, such as "choose": 0, with any policy.
	for field, zero := range map[string]string{"policy": `""`, "choose": "0", "key": `""`} {
		if value := string(fields[field]); value == zero || value == "null" {
			delete(fields, field)
		}
	}
	if fields["policy"] == nil {
		fields["policy"] = json.RawMessage(`"random"`)
	}
	return policyModules().load(ctx, caddyconfig.JSON(fields, nil))
}

func (b *LoadBalancing) readPolicy(l directive.Line) (err error) {
	if len(l.Args) == 0 || len(l.Args) > 1 && strings.EqualFold(l.Args[0], "weighted_round_robin") {
		return l.Errorf("takes a policy's name, and weights go in each upstream's block; write for example lb_policy least_conn")
	}
	b.Selection, err = policyModules().read(l)
	return err
}
