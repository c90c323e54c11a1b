package state

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/internal/root"
)

func ranges(texts ...string) Ranges {
	var all []netip.Prefix
	for _, text := range texts {
		all = append(all, netip.MustParsePrefix(text))
	}
	return rangesOf(all)
}

func rangesOf(prefixes []netip.Prefix) (all Ranges) {
	for _, prefix := range prefixes {
		all = append(all, recordOf(prefix))
	}
	return all
}

func nthAddress(n int) netip.Addr {
	return netip.AddrFrom4([4]byte(binary.BigEndian.AppendUint32(make([]byte, 0, 4), 1<<24+uint32(n))))
}

func ban(t *testing.T, s *State, length time.Duration, texts ...string) {
	t.Helper()
	_, _, err := s.Ban(ranges(texts...), length)
	must(t, err)
}

func unban(t *testing.T, s *State, text string) {
	t.Helper()
	if lifted, err := s.Unban(ranges(text)); err != nil || len(lifted) != 1 {
		t.Fatalf("unban %s lifted %v: %v", text, lifted, err)
	}
}

// summary writes all that is in force.
func summary(s *State) string {
	var all []string
	for _, d := range s.Drains() {
		all = append(all, "drain "+d.Address+d.Pool)
	}
	for _, w := range s.Weights() {
		all = append(all, fmt.Sprint("weight ", w.Address+w.Pool, " ", w.Weight))
	}
	for b := range s.Bans() {
		all = append(all, RangeText(b.Range))
	}
	return fmt.Sprint(all)
}

func expect(t *testing.T, s *State, want string) {
	t.Helper()
	if got := summary(s); got != "["+want+"]" {
		t.Fatalf("got %s, want [%s]", got, want)
	}
}

func TestBansAgreeWithAPlainListThroughAnyCommands(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		random := rand.New(rand.NewPCG(1, 2))
		address := func() netip.Addr {
			if n := random.IntN(1 << 14); random.IntN(4) > 0 {
				return nthAddress(n)
			}
			return netip.AddrFrom16([16]byte{0: 0xfe, 7: byte(random.IntN(4)), 15: byte(random.IntN(64))})
		}
		s, _ := newObserved()
		ends := map[netip.Prefix]time.Time{}
		for range 40 {
			var some []netip.Prefix
			for range 1 << random.IntN(13) {
				ip := address()
				some = append(some, netip.PrefixFrom(ip, ip.BitLen()-random.IntN(3)))
			}
			length := time.Duration(random.IntN(4)-1) * 10 * time.Hour
			if length < 0 {
				_, _ = s.Unban(rangesOf(some))
			} else {
				_, _, _ = s.Ban(rangesOf(some), length)
			}
			for _, prefix := range some {
				ends[prefix.Masked()] = time.Now().Add(cmp.Or(length, longest))
			}
			time.Sleep(2 * time.Hour)
			maps.DeleteFunc(ends, func(_ netip.Prefix, end time.Time) bool { return !end.After(time.Now()) })

			var listed []netip.Prefix
			for b := range s.Bans() {
				listed = append(listed, b.Range)
			}
			if !slices.Equal(listed, slices.SortedFunc(maps.Keys(ends), netip.Prefix.Compare)) {
				t.Fatalf("%d bans are listed, want %d in order", len(listed), len(ends))
			}
			for range 100 {
				ip, want := address(), false
				for wider := range 3 {
					_, has := ends[netip.PrefixFrom(ip, ip.BitLen()-wider).Masked()]
					want = want || has
				}
				if s.Banned(ip) != want || s.Banned(netip.AddrFrom16(ip.As16()).WithZone("eth0")) != want {
					t.Fatalf("%v: want banned to be %v", ip, want)
				}
			}
		}
	})
}

func TestEndedBansGiveBackTheirMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, _ := newObserved()
		ban(t, s, time.Minute, "192.0.2.0/24")
		time.Sleep(2 * pruneInterval)
		if left := s.bans.Load(); len(left.all())+len(left.sizes) > 0 {
			t.Errorf("left: %+v", left)
		}
	})
}

func TestLookingForABanAllocatesNothing(t *testing.T) {
	s, _ := newObserved()
	ban(t, s, time.Hour, "1.0.0.0/24", "::/64")
	if n := testing.AllocsPerRun(100, func() { _, _ = s.Banned(nthAddress(1)), s.Banned(nthAddress(999)) }); n > 0 {
		t.Errorf("%v allocations", n)
	}
}

func BenchmarkLookingAmongAMillionBans(b *testing.B) {
	s, all := Of(new(root.Root)), make([]netip.Prefix, 1_000_000)
	s.Use(&Config{Logger: zap.NewNop()})
	for n := range all {
		all[n] = netip.PrefixFrom(nthAddress(n<<10), 24+n%2*8)
	}
	_, _, _ = s.Ban(rangesOf(all), 0)
	for b.Loop() {
		s.Banned(nthAddress(rand.IntN(1 << 30)))
	}
}
