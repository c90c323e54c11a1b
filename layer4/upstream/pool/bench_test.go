//go:build linux

package pool_test

import (
	"fmt"
	"testing"

	"github.com/caddy-ioloop/ioloop/internal/root"
	"github.com/caddy-ioloop/ioloop/internal/state"
	"github.com/caddy-ioloop/ioloop/layer4/layer4test"
	"github.com/caddy-ioloop/ioloop/layer4/upstream"
	"github.com/caddy-ioloop/ioloop/layer4/upstream/pool"
)

// BenchmarkChoose is one choice among upstreams of equal weight, none of which is dialled.
func BenchmarkChoose(b *testing.B) {
	for _, policy := range []string{"ip_hash", "least_conn", "random", "random_choose", "weighted_round_robin", "first"} {
		for _, size := range []int{2, 1000, 10_000} {
			b.Run(fmt.Sprint(policy, "/", size), func(b *testing.B) {
				r, list := new(root.Root), make([]upstream.Found, size)
				for i := range list {
					list[i].Address = fmt.Sprint("127.0.0.1:", 1+i)
				}
				worldOf(r).setList(list)
				c := load(b, r, "dynamic world\nlb_policy "+policy)
				defer c.routed()
				defer c.end()
				chooser, client := new(pool.Chooser), &layer4test.NewConn(nil, "192.0.2.1:1000").Client
				b.ReportAllocs()
				for b.Loop() {
					if chooser.Choose(c.pools["app"], client) == (pool.Pick{}) {
						b.Fatal("nothing was chosen")
					}
				}
			})
		}
	}
}

// BenchmarkChange is the work and the garbage of one change among 10,000 upstreams, none of which is on a loop.
func BenchmarkChange(b *testing.B) {
	r, list := new(root.Root), make([]upstream.Found, 10_000)
	for i := range list {
		list[i].Address = fmt.Sprint("127.0.0.1:", 1+i)
	}
	worldOf(r).setList(list)
	c := load(b, r, "dynamic world\nlb_policy ip_hash")
	defer c.routed()
	defer c.end()
	b.Run("weight", func(b *testing.B) {
		b.ReportAllocs()
		for n := 0; b.Loop(); n++ {
			must(b, state.Of(r).SetWeight(state.Target{Address: list[0].Address}, 2+n%2, 0))
		}
	})
	b.Run("list", func(b *testing.B) {
		b.ReportAllocs()
		for n := 0; b.Loop(); n++ {
			worldOf(r).setList(list[n%2:])
		}
	})
}
