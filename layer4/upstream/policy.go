package upstream

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig"

	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
)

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
	Select(c Choice) int
}

// A Choice is one client's view of the candidates. It is valid only during Select.
type Choice interface {
	Client() *layer4.Client

	// Allows reports whether a candidate can take the client: it is up, is not draining or full, and has not failed this client.
	Allows(i int) bool

	// Connections returns how many a candidate has. Those of one that is starting slowly count for more.
	Connections(i int) float64

	// SetHash is for a hashing policy, before it calls Allows. An upstream that is starting slowly then keeps each client that it has let in.
	SetHash(uint64)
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
