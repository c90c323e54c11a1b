package limits

import (
	"encoding/binary"
	"net/netip"
	"testing"
	"time"
)

func nthAddress(n int) netip.Addr {
	return netip.AddrFrom4([4]byte(binary.BigEndian.AppendUint32(make([]byte, 0, 4), 1<<24+uint32(n))))
}

func keyOf(text string) Key { return KeyOf(netip.MustParseAddr(text)) }

func TestKeyIsAnIPv4AddressOrAnIPv6Network(t *testing.T) {
	for address, want := range map[string]string{
		"192.0.2.1": "192.0.2.1", "::ffff:192.0.2.1": "192.0.2.1", "0.0.0.0": "0.0.0.0",
		"2001:db8:1:2:3::4": "2001:db8:1:2::/64", "::1": "::/64", "fe80::1%eth0": "fe80::/64",
	} {
		if key := keyOf(address); key == 0 || key.String() != want {
			t.Errorf("%s counts as %v, want %s", address, key, want)
		}
	}
}

func TestRateAllowsItsBurstAndThenOneInEachInterval(t *testing.T) {
	rate := Rate{Interval: 100 * time.Millisecond, Burst: 5}
	all, each := &Limiter{Rate: rate}, &ClientLimiter{Rate: rate}
	for name, allow := range map[string]func(time.Duration) bool{
		"all": all.Allow, "each": func(now time.Duration) bool { return each.Allow(keyOf("192.0.2.1"), now) },
	} {
		for _, start := range []time.Duration{0, time.Hour} { // a long rest earns no more than the burst
			allowed := 0
			for now := start; now <= start+10*time.Second; now += time.Millisecond {
				if allow(now) {
					allowed++
				}
			}
			if allowed != 105 {
				t.Errorf("%s allowed %d in 10 s, want 105", name, allowed)
			}
		}
	}
}

func TestFloodOfAddressesDoesNotResetALimitedClient(t *testing.T) {
	l, limited := &ClientLimiter{Rate: Rate{Interval: time.Hour, Burst: 1}}, keyOf("192.0.2.1")
	if !l.Allow(limited, 0) || l.Allow(limited, 0) {
		t.Fatal("the burst is not one")
	}
	for n := range 4 * rateSets * rateSetSize {
		if !l.Allow(KeyOf(nthAddress(n)), time.Duration(n)) {
			t.Fatalf("newcomer %d was refused", n)
		}
	}
	if l.Allow(limited, time.Minute) {
		t.Error("the limited client got a new allowance")
	}
}

func TestRecentKeepsHeavyClientsThroughAFloodAndForgetsThemAfterAMinute(t *testing.T) {
	var r Recent
	busy, large := Visitor{Key: keyOf("192.0.2.1")}, Visitor{Key: keyOf("2001:db8::1")}
	r.Add(busy, time.Second, Use{Connections: 30, Refused: 20})
	r.Add(busy, 31*time.Second, Use{Connections: 10})
	r.Add(large, 31*time.Second, Use{Bytes: 1 << 30})
	for n := range 100_000 {
		r.Add(Visitor{Key: KeyOf(nthAddress(n))}, 32*time.Second, Use{Connections: 1})
	}
	if len(r.entries) > maxRecentSets*recentSetSize {
		t.Errorf("it has grown to %d entries", len(r.entries))
	}
	for _, step := range []struct {
		now         time.Duration
		busy, large Use
	}{
		{61 * time.Second, Use{Connections: 40, Refused: 20}, Use{Bytes: 1 << 30}},
		{71 * time.Second, Use{Connections: 10}, Use{Bytes: 1 << 30}},
		{101 * time.Second, Use{}, Use{}},
	} {
		got := map[Visitor]Use{}
		r.Each(step.now, func(client Visitor, use Use) { got[client] = use })
		if got[busy] != step.busy || got[large] != step.large {
			t.Errorf("at %v: got %+v and %+v", step.now, got[busy], got[large])
		}
	}
}
