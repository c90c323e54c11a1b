package policies

import (
	"cmp"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddy-ioloop/ioloop/layer4/directive"
	"github.com/caddy-ioloop/ioloop/layer4/upstream"
)

const defaultChoose = 2

// LeastConn chooses the upstream with the fewest connections for each unit of its weight.
type LeastConn struct{}

// CaddyModule implements caddy.Module.
func (*LeastConn) CaddyModule() caddy.ModuleInfo { return module[LeastConn]("least_conn") }

// Traits implements upstream.Policy.
func (*LeastConn) Traits() upstream.Traits { return upstream.Traits{Weighted: true} }

// Selector implements upstream.Policy.
func (*LeastConn) Selector(candidates []upstream.Candidate) upstream.Selector {
	return leastLoaded(candidates)
}

type leastLoaded []upstream.Candidate

// Select first draws among all the least loaded, since most are allowed, and asks about each only if that one is not.
func (candidates leastLoaded) Select(c upstream.Choice) int {
	i := candidates.scan(c, false)
	if i >= 0 && !c.Allows(i) {
		i = candidates.scan(c, true)
	}
	return i
}

func (candidates leastLoaded) scan(c upstream.Choice, askEach bool) int {
	var best lightest
	for i := range candidates {
		weight := candidates[i].Weight
		load := c.Connections(i) / float64(weight)
		tied := best.tickets > 0 && load == best.load
		if tied && !askEach || best.isMatchedBy(load) && c.Allows(i) {
			best.enter(i, weight, load)
		}
	}
	return best.result()
}

// lightest finds the candidate with the least load. Among equals it draws by weight.
type lightest struct {
	load    float64
	tickets float64 // of the equals so far
	next    float64 // the ticket at which another of them wins
	winner  int
}

func (l *lightest) isMatchedBy(load float64) bool { return l.tickets == 0 || load <= l.load }

// enter draws a number only when the winner changes, which among n equals happens about log(n) times.
func (l *lightest) enter(i, weight int, load float64) {
	if load != l.load {
		*l = lightest{load: load}
	}
	l.tickets += float64(weight)
	if l.tickets > l.next {
		l.winner, l.next = i, l.tickets/max(rand.Float64(), math.SmallestNonzeroFloat32)
	}
}

func (l *lightest) result() int {
	if l.tickets == 0 {
		return -1
	}
	return l.winner
}

// RandomChoose is least_conn among a few upstreams that are drawn at random.
type RandomChoose struct {
	// Choose is how many are compared. Default: 2.
	Choose int `json:"choose,omitempty"`
}

// CaddyModule implements caddy.Module.
func (*RandomChoose) CaddyModule() caddy.ModuleInfo { return module[RandomChoose]("random_choose") }

// UnmarshalCaddyfile reads:
//
//	random_choose [<n>]
func (p *RandomChoose) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	line := directive.Read(d)
	if line.Bare() == nil {
		return nil
	}
	return directive.Value(&p.Choose, "a whole number above 1", "2", func(text string) (int, bool) {
		n, err := strconv.Atoi(text)
		return n, err == nil && n > 1
	})(line)
}

// Provision implements caddy.Provisioner.
func (p *RandomChoose) Provision(caddy.Context) error {
	if p.Choose != 0 && p.Choose < 2 {
		return errors.New("random_choose takes a number of 2 or more; write for example random_choose 2")
	}
	return nil
}

// Traits implements upstream.Policy.
func (*RandomChoose) Traits() upstream.Traits { return upstream.Traits{Weighted: true} }

// Selector implements upstream.Policy.
func (p *RandomChoose) Selector(candidates []upstream.Candidate) upstream.Selector {
	size := cmp.Or(p.Choose, defaultChoose)
	if size >= len(candidates) {
		return leastLoaded(candidates)
	}
	return sample{candidates, size}
}

// A sample compares size different candidates.
type sample struct {
	candidates []upstream.Candidate
	size       int
}

func (s sample) Select(c upstream.Choice) int {
	var best lightest
	for _, i := range s.draw(c, make([]int, 0, 8)) {
		weight := s.candidates[i].Weight
		if load := c.Connections(i) / float64(weight); best.isMatchedBy(load) {
			best.enter(i, weight, load)
		}
	}
	return best.result()
}

// draw appends size of the allowed candidates, or all if there are fewer. Each is as likely as any other.
func (s sample) draw(c upstream.Choice, drawn []int) []int {
	for range s.size + maxDraws {
		if i := rand.IntN(len(s.candidates)); !slices.Contains(drawn, i) && c.Allows(i) {
			drawn = append(drawn, i)
		}
		if len(drawn) == s.size {
			return drawn
		}
	}
	drawn = drawn[:0]
	seen := 0
	for i := range s.candidates {
		if !c.Allows(i) {
			continue
		}
		seen++
		if len(drawn) < s.size {
			drawn = append(drawn, i)
		} else if place := rand.IntN(seen); place < s.size {
			drawn[place] = i
		}
	}
	return drawn
}
