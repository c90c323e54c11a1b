//go:build linux

package pool_test

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/looptest"
	"github.com/caddy-ioloop/ioloop/internal/root"
	"github.com/caddy-ioloop/ioloop/internal/state"
	"github.com/caddy-ioloop/ioloop/layer4/layer4test"
	"github.com/caddy-ioloop/ioloop/layer4/upstream"
	"github.com/caddy-ioloop/ioloop/layer4/upstream/pool"
)

// The first upstreams are listed by configs, and the others by the source.
const upstreams, listable, clients = 6, 3, 5

// A trial drives the pools of one process, and keeps a model of what they should do.
// Its first server uses the declared pool, which is sticky. Its second has the same upstreams as its own.
type trial struct {
	*testing.T
	random    *rand.Rand
	root      *root.Root
	world     *world
	loops     []*eventloop.Loop
	addresses []string
	story     []string

	current *generation
	slow    []*generation // each has a client that is still being routed
	found   [upstreams]bool
	keys    [clients]*memory
	open    []visit
}

type generation struct {
	*config
	listed [upstreams]bool
	weight [upstreams]int
}

// A memory is where a sticky client last went.
type memory struct{ upstream, open int }

type visit struct {
	net.Conn
	memory *memory
}

func TestNoMixOfChangesMisplacesAClientOrLeavesACount(t *testing.T) {
	for seed := range uint64(12) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			tr := newTrial(t, seed)
			steps := []func(){
				tr.connect, tr.connect, tr.connect, tr.connect, tr.connectAtOnce, tr.hangUp, tr.hangUp, tr.hangUp, tr.hangUp,
				tr.drain, tr.weigh, tr.changeDNS, tr.changeHealth, tr.reload, tr.routeSlowClient,
			}
			for range 250 {
				steps[tr.random.IntN(len(steps))]()
			}
			tr.finish()
		})
	}
}

func newTrial(t *testing.T, seed uint64) *trial {
	tr := &trial{T: t, random: rand.New(rand.NewPCG(seed, 0)), root: new(root.Root), loops: []*eventloop.Loop{looptest.Start(t), looptest.Start(t)}}
	tr.world = worldOf(tr.root)
	for i := range upstreams {
		tr.addresses = append(tr.addresses, listen(t, byte(i)))
	}
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(strings.Join(tr.story, "\n"))
		}
	})
	tr.reload()
	return tr
}

// listen starts an upstream that sends its number, and closes when its client does.
func listen(t *testing.T, number byte) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				conn.Write([]byte{number})
				io.Copy(io.Discard, conn)
			}()
		}
	}()
	return listener.Addr().String()
}

func (tr *trial) tell(format string, args ...any) {
	tr.story = append(tr.story, fmt.Sprintf(format, args...))
}

func (tr *trial) coin() bool { return tr.random.IntN(2) == 0 }

func (tr *trial) reload() {
	next := new(generation)
	policies := []string{"random", "random_choose", "least_conn", "weighted_round_robin", "ip_hash"}
	options := "dynamic world\nhealth_protocol world\nhealth_interval 2ms\nhealth_timeout 1m\nlb_policy " + policies[tr.random.IntN(len(policies))]
	for u := range upstreams {
		next.weight[u] = 1
		if u < listable && tr.random.IntN(3) > 0 {
			next.listed[u], next.weight[u] = true, tr.random.IntN(4)
			options += fmt.Sprintf("\nupstream %s {\nweight %d\n}", tr.addresses[u], next.weight[u])
		}
	}
	next.config = load(tr, tr.root, options+"\nsticky", "proxy pool app", "proxy {\n"+options+"\n}")
	tr.tell("reload with %v, weights %v", next.listed, next.weight)
	if old := tr.current; old != nil {
		old.end()
		if tr.coin() {
			tr.slow = append(tr.slow, old)
		} else {
			old.routed()
		}
	}
	tr.current = next
}

func (tr *trial) target() state.Target {
	return state.Target{Address: tr.addresses[tr.random.IntN(upstreams)], Pool: []string{"", "app"}[tr.random.IntN(2)]}
}

func (tr *trial) drain() {
	target, settings := tr.target(), state.Of(tr.root)
	if tr.coin() {
		must(tr, settings.Drain(target, 0))
	} else {
		must(tr, settings.Ready(state.Target{Address: target.Address}))
	}
	tr.tell("the drains are %v", settings.Drains())
}

func (tr *trial) weigh() {
	target, settings := tr.target(), state.Of(tr.root)
	if tr.coin() {
		must(tr, settings.SetWeight(target, tr.random.IntN(3), 0))
	} else {
		must(tr, settings.ResetWeight(state.Target{Address: target.Address}))
	}
	tr.tell("the weights are %v", settings.Weights())
}

func (tr *trial) changeDNS() {
	list := []upstream.Found{}
	for u := listable; u < upstreams; u++ {
		tr.found[u] = tr.random.IntN(3) > 0
		if tr.found[u] {
			list = append(list, upstream.Found{Address: tr.addresses[u]})
		}
	}
	tr.tell("DNS has %v", tr.found)
	tr.world.setList(list)
}

// changeHealth returns once a check has seen the change and ended, which the start of the next one shows.
func (tr *trial) changeHealth() {
	u, w := tr.random.IntN(upstreams), tr.world
	address := tr.addresses[u]
	w.Lock()
	w.down[address] = tr.random.IntN(3) == 0
	before := w.checks[address]
	tr.tell("%d is down: %v", u, w.down[address])
	w.Unlock()
	if !tr.lists(tr.current, u) && !slices.ContainsFunc(tr.slow, func(g *generation) bool { return g.listed[u] }) {
		return
	}
	eventually(tr, "a check", func() bool {
		w.Lock()
		defer w.Unlock()
		return w.checks[address] >= before+3 // one may be that of a tester that has just been stopped
	})
}

func (tr *trial) lists(g *generation, u int) bool { return g.listed[u] || tr.found[u] }

func (tr *trial) isDown(u int) bool {
	tr.world.Lock()
	defer tr.world.Unlock()
	return tr.world.down[tr.addresses[u]]
}

func (tr *trial) isDraining(u int, name string) bool {
	_, draining := state.Of(tr.root).DrainOf(tr.addresses[u], name)
	return draining
}

// eligible returns the upstreams that may have a new client.
func (tr *trial) eligible(g *generation, name string) (all []int) {
	for u := range upstreams {
		weight := g.weight[u]
		if set, ok := state.Of(tr.root).WeightOf(tr.addresses[u], name); ok {
			weight = set.Weight
		}
		if tr.lists(g, u) && !tr.isDown(u) && !tr.isDraining(u, name) && weight > 0 {
			all = append(all, u)
		}
	}
	return all
}

// stays reports whether a sticky client has no cause to move.
func (tr *trial) stays(m *memory) bool {
	switch {
	case m == nil:
		return false
	case !tr.lists(tr.current, m.upstream):
		return m.open > 0
	}
	return !tr.isDown(m.upstream) && (m.open > 0 || !tr.isDraining(m.upstream, "app"))
}

// dial gives a client to one of a config's servers.
func (tr *trial) dial(g *generation, server, client int) net.Conn {
	conn, err := eventloop.RunOn(context.Background(), tr.loops[tr.random.IntN(2)], func(co *eventloop.Coroutine) (net.Conn, error) {
		near, far := eventloop.Pair(co.Loop())
		eventloop.CallSoon(far, func() { g.routers[server].Handle(layer4test.NewConn(far, fmt.Sprintf("192.0.2.%d:1000", client))) })
		return near.NetConn(), nil
	})
	must(tr, err)
	must(tr, conn.SetDeadline(time.Now().Add(20*time.Second)))
	return conn
}

// expect returns the upstream that a client got, or -1 if it got none.
func (tr *trial) expect(conn net.Conn, allowed []int) int {
	tr.Helper()
	number := []byte{0}
	_, err := conn.Read(number)
	tr.tell("  it gets %v, error %v; allowed are %v", number, err, allowed)
	if err != nil && len(allowed) == 0 {
		conn.Close()
		return -1
	}
	if err != nil || !slices.Contains(allowed, int(number[0])) {
		tr.Fatalf("a client got upstream %d and error %v, want one of %v", number[0], err, allowed)
	}
	return int(number[0])
}

func (tr *trial) expectSticky(conn net.Conn, client int) {
	tr.Helper()
	allowed, stays := tr.eligible(tr.current, "app"), tr.stays(tr.keys[client])
	if stays {
		allowed = []int{tr.keys[client].upstream}
	}
	u := tr.expect(conn, allowed)
	if u < 0 {
		return
	}
	if !stays {
		tr.keys[client] = &memory{upstream: u}
	}
	tr.keys[client].open++
	tr.open = append(tr.open, visit{conn, tr.keys[client]})
}

// connectTo expects a config's own pool to serve a client, and the declared pool as it is now.
func (tr *trial) connectTo(g *generation) {
	client, server := tr.random.IntN(clients), tr.random.IntN(3)/2
	tr.tell("client %d comes to server %d; the config is current: %v", client, server, g == tr.current)
	conn := tr.dial(g, server, client)
	if server == 0 {
		tr.expectSticky(conn, client)
	} else if tr.expect(conn, tr.eligible(g, "")) >= 0 {
		tr.open = append(tr.open, visit{conn, new(memory)})
	}
}

func (tr *trial) connect() { tr.connectTo(tr.current) }

func (tr *trial) connectAtOnce() {
	client := tr.random.IntN(clients)
	tr.tell("client %d comes twice at once", client)
	for _, conn := range []net.Conn{tr.dial(tr.current, 0, client), tr.dial(tr.current, 0, client)} {
		tr.expectSticky(conn, client)
	}
}

func (tr *trial) routeSlowClient() {
	if len(tr.slow) == 0 {
		return
	}
	i := tr.random.IntN(len(tr.slow))
	tr.connectTo(tr.slow[i])
	tr.slow[i].routed()
	tr.slow = slices.Delete(tr.slow, i, i+1)
}

func (tr *trial) hangUp() {
	if len(tr.open) == 0 {
		return
	}
	i := tr.random.IntN(len(tr.open))
	tr.tell("a connection of %+v closes", *tr.open[i].memory)
	tr.open[i].memory.open--
	tr.open[i].Close()
	tr.open = slices.Delete(tr.open, i, i+1)
	eventually(tr, "the counts to be those of the open connections", func() bool {
		counted := 0
		for _, u := range pool.Of(tr.root).Upstreams() {
			counted += u.Connections
		}
		return counted == len(tr.open)
	})
}

// finish ends everything, and expects nothing to be left.
func (tr *trial) finish() {
	tr.current.end()
	for _, g := range append(tr.slow, tr.current) {
		g.routed()
	}
	for len(tr.open) > 0 {
		tr.hangUp()
	}
	eventually(tr, "the registry to be empty, and its sources stopped", func() bool {
		tr.world.Lock()
		watchers := len(tr.world.watchers)
		tr.world.Unlock()
		return watchers == 0 && pool.Of(tr.root).IsEmpty()
	})
}
