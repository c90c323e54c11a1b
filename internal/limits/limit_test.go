package limits

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/caddy-ioloop/ioloop/internal/clock"
	"github.com/caddy-ioloop/ioloop/internal/handover/handovertest"
	"github.com/caddy-ioloop/ioloop/internal/root"
)

var (
	alice, bob = netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("2001:db8::1")
	banning    = Options{RatePerIP: Rate{time.Minute, 2}, BanFor: time.Hour}
)

func use(config context.Context, r *Registry, options Options) *Limit {
	l := r.Use(config, `udp/:22 "a"`, "ssh/2")
	l.Set(options, zap.NewNop())
	return l
}

func expectRates(t *testing.T, l *Limit, client netip.Addr, kind Kind, want ...error) {
	t.Helper()
	for i, want := range want {
		if got := l.CheckRates(client, kind); !errors.Is(got, want) {
			t.Fatalf("client %d from %v: got %v, want %v", i+1, client, got, want)
		}
	}
}

func TestBanForOutlastsTheRateEndsOnTimeAndIsLoggedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		core, logs := observer.New(zap.WarnLevel)
		l := Of(new(root.Root)).Use(t.Context(), ":22", "")
		l.Set(banning, zap.New(core))
		// The bubble's clock begins in 2000, long before the zero of clock.Now.
		time.Sleep(-min(clock.Now(), 0))
		expectRates(t, l, alice, Connection, nil, nil, errBanned, errBanned)
		expectRates(t, l, bob, Connection, nil)
		time.Sleep(time.Hour - time.Second)
		expectRates(t, l, alice, Connection, errBanned)
		time.Sleep(time.Second)
		expectRates(t, l, alice, Connection, nil, nil)
		if logs.Len() != 1 {
			t.Errorf("logged %v", logs.All())
		}
	})
}

func TestDatagramsAndBalancersGetNobodyBanned(t *testing.T) {
	r := Of(new(root.Root))
	l := use(t.Context(), r, banning)
	expectRates(t, l, alice, Datagram, nil, nil, errClientRate)
	expectRates(t, l, alice, Connection, nil, nil)
	expectRates(t, l, bob, Balancer, nil, nil, errClientRate)
	if bans := r.Bans(); len(bans) > 0 {
		t.Errorf("banned: %v", bans)
	}
}

func TestUnbanLiftsWhatItsRangesOverlapAndRestoresTheBurst(t *testing.T) {
	for _, c := range []struct {
		unban      string
		alice, bob error
	}{
		{"192.0.2.1/32", nil, errBanned},
		{"0.0.0.0/0", nil, errBanned},
		{"2001:db8::5/128", errBanned, nil},
		{"::/0", errBanned, nil},
		{"192.0.2.2/31", errBanned, errBanned},
	} {
		r := Of(new(root.Root))
		l := use(t.Context(), r, banning)
		expectRates(t, l, alice, Connection, nil, nil, errBanned)
		expectRates(t, l, bob, Connection, nil, nil, errBanned)
		lifted := r.Unban([]netip.Prefix{netip.MustParsePrefix(c.unban)})
		if (len(lifted) == 1) != slices.Contains([]error{c.alice, c.bob}, nil) {
			t.Errorf("unban %s lifted %v", c.unban, lifted)
		}
		expectRates(t, l, alice, Connection, c.alice, c.alice)
		expectRates(t, l, bob, Connection, c.bob, c.bob)
	}
}

func TestBansOfOneLimitAreBoundedAndKeepThoseThatEndLast(t *testing.T) {
	var b banned
	b.add(KeyOf(bob), time.Hour, 0)
	for n := range 300_000 {
		b.add(KeyOf(nthAddress(n)), time.Minute, time.Duration(n))
	}
	if n := len(b.left(0)); n > 262_144 || !b.has(KeyOf(bob), 0) {
		t.Errorf("%d bans; the longest is kept: %v", n, b.has(KeyOf(bob), 0))
	}
}

func TestReloadKeepsEachLimitOfARouteAndForgetsThoseThatGo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := Of(new(root.Root))
		old, endOld := context.WithCancel(t.Context())
		first, second := use(old, r, banning), use(old, r, Options{})
		idle, busy := r.Use(old, ":22", "idle"), r.Use(old, ":22", "busy")
		_ = busy.acquire(0)
		if first == second || use(t.Context(), r, banning) != first || use(t.Context(), r, Options{}) != second {
			t.Error("two limits of one route must stay apart, and each be kept")
		}
		endOld()
		synctest.Wait()
		if r.Use(t.Context(), ":22", "idle") == idle || r.Use(t.Context(), ":22", "busy") != busy {
			t.Error("a limit that no config has must stay only while it has connections")
		}
	})
}

func TestUpgradesKeepRatesAndBansAndCountOldConnectionsOnce(t *testing.T) {
	options := banning
	options.MaxConnections, options.MaxConnectionsPerIP, options.Rate = 3, 1, Rate{time.Hour, 4}
	first := new(root.Root)
	old := use(t.Context(), Of(first), options)
	expectRates(t, old, alice, Connection, nil, nil, errBanned)
	expectRates(t, old, bob, Connection, nil)
	_, _ = old.acquire(KeyOf(alice)), old.acquire(0)

	var registry *Registry
	report := handovertest.Upgrade(t, first, func(next *root.Root) { registry = Of(next) })
	l := use(t.Context(), registry, options)
	expectRates(t, l, alice, Connection, errBanned)
	expectRates(t, l, bob, Connection, nil, errBanned)
	expectRates(t, l, nthAddress(1), Connection, errRouteRate)
	got := []error{l.acquire(KeyOf(alice)), l.acquire(KeyOf(bob)), l.acquire(0)}
	if !slices.Equal(got, []error{ErrClientFull, nil, errRouteFull}) {
		t.Errorf("beside the old process's two connections: %v", got)
	}
	if own := registry.ownCounts(); len(own) != 2 {
		t.Errorf("a third process would be told of %v, and not of one client and its total", own)
	}
	old.release(KeyOf(alice))
	report()
	if err := l.acquire(KeyOf(alice)); err != nil {
		t.Errorf("after the old connection has closed: %v", err)
	}
}

func TestUpgradeKeepsWhatBothProcessesCountWhileTheNewOneLoads(t *testing.T) {
	first, carol := new(root.Root), nthAddress(1)
	old := use(t.Context(), Of(first), banning)
	expectRates(t, old, carol, Connection, nil)
	var l *Limit
	handovertest.Upgrade(t, first, func(next *root.Root) {
		l = use(t.Context(), Of(next), banning)
		expectRates(t, old, alice, Connection, nil, nil, errBanned)
		expectRates(t, old, bob, Connection, nil, nil)
		expectRates(t, l, carol, Connection, nil)
	})
	if !l.rules.Load().banned.has(KeyOf(alice), clock.Now()) {
		t.Error("the ban is lost")
	}
	expectRates(t, l, bob, Connection, errBanned)
	expectRates(t, l, carol, Connection, errBanned)
}

func TestAdmittingAKnownClientAllocatesNothing(t *testing.T) {
	var recent Recent
	l := use(t.Context(), Of(new(root.Root)), banning)
	if n := testing.AllocsPerRun(100, func() {
		_ = l.CheckRates(alice, Connection)
		_ = l.acquire(KeyOf(alice))
		l.release(KeyOf(alice))
		recent.Add(Visitor{Key: KeyOf(alice)}, 0, Use{Connections: 1})
	}); n > 0 {
		t.Errorf("%v allocations", n)
	}
}

// BenchmarkLimit is what a limit with all its options costs a connection from a new address.
func BenchmarkLimit(b *testing.B) {
	options := Options{1000, 10, Rate{1, 1e9}, Rate{time.Second, 10}, time.Hour}
	l, n := use(b.Context(), Of(new(root.Root)), options), 0
	for b.Loop() {
		n++
		client := nthAddress(n)
		if err := errors.Join(l.CheckRates(client, Connection), l.acquire(KeyOf(client))); err != nil {
			b.Fatal(err)
		}
		l.release(KeyOf(client))
	}
}
