package soak_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

// A soakFault is something done on purpose, which may explain the failure of certain streams.
type soakFault string

const faultWebDown soakFault = "web outage"

// These excuse nothing. They are noted only for the report of a failure.
const (
	faultReload   soakFault = "reload"
	faultShortage soakFault = "descriptor shortage"
)

// faultDeath lasts while the upstream closes its connections. That it then stays down excuses nothing.
func faultDeath(upstream string) soakFault { return soakFault("upstream " + upstream + " died") }

// A faultLedger knows when each fault was last at work.
type faultLedger struct {
	mu     sync.Mutex
	active soakFault
	ended  map[soakFault]time.Time
}

func (l *faultLedger) during(fault soakFault, inject func()) {
	l.mu.Lock()
	l.active = fault
	l.mu.Unlock()
	inject()
	l.mu.Lock()
	l.active, l.ended[fault] = "", time.Now()
	l.mu.Unlock()
}

func (l *faultLedger) allSince(began time.Time) (faults []soakFault) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.active != "" {
		faults = append(faults, l.active)
	}
	for fault, ended := range l.ended {
		if !ended.Before(began) {
			faults = append(faults, fault)
		}
	}
	return faults
}

// since returns the first of the candidates that has been at work since a time, or "".
func (l *faultLedger) since(began time.Time, candidates []soakFault) soakFault {
	happened := l.allSince(began)
	for _, fault := range candidates {
		if slices.Contains(happened, fault) {
			return fault
		}
	}
	return ""
}

var soakSteps = []struct {
	heading, kind string
	do            func(*soakRig, *rand.Rand)
}{
	{"reloads", "good", (*soakRig).reloadAnyConfig},
	{"reloads", "good", (*soakRig).reloadAnyConfig},
	{"reloads", "failing to parse", func(r *soakRig, _ *rand.Rand) { r.reloadBadly("no_such_handler", "", "unknown handler") }},
	{"reloads", "failing to provision", func(r *soakRig, _ *rand.Rand) { r.reloadBadly("close\necho", "", "comes after close") }},
	{"reloads", "failing to start", func(r *soakRig, _ *rand.Rand) {
		taken := fmt.Sprintf("http://:%s {\nbind 127.0.0.1\n}\n", harness.Port(r.upstreams["S"].Addr))
		r.reloadBadly("close", taken, "address already in use")
	}},
	{"faults", "upstream died or returned", func(r *soakRig, _ *rand.Rand) { r.killOrRevive("A") }},
	{"faults", "upstream died or returned", func(r *soakRig, _ *rand.Rand) { r.killOrRevive("B") }},
	{"faults", "upstream died or returned", func(r *soakRig, _ *rand.Rand) { r.killOrRevive("C") }},
	{"faults", "web outage", (*soakRig).interruptWeb},
	{"faults", "descriptor shortage", (*soakRig).starve},
	{"faults", "descriptor limit lowered or raised", (*soakRig).changeLimit},
}

func (r *soakRig) reloadAnyConfig(random *rand.Rand) {
	policy := pickOne(random, []string{"random", "random_choose", "least_conn", "round_robin", "weighted_round_robin", "first", "ip_hash"})
	checks := pickOne(random, []string{"", "health_interval 100ms\nhealth_timeout 5m", "health_interval 1s\nhealth_timeout 5m"})
	config := r.config(pickOne(random, []int{1, 2, 3, soakLoops, soakLoops}), r.routes("lb_policy "+policy+"\n"+checks))
	r.faults.during(faultReload, func() { r.Reload(config) })
}

// reloadBadly offers a config that would fail any stream that it got to serve.
func (r *soakRig) reloadBadly(routes, sites, complaint string) {
	r.faults.during(faultReload, func() {
		harness.ExpectError(r.t, r.TryReload(r.config(soakLoops, routes)+sites), complaint)
	})
}

func (r *soakRig) killOrRevive(name string) {
	if upstream := r.upstreams[name]; upstream.alive {
		r.faults.during(faultDeath(name), upstream.Close)
		upstream.alive = false
	} else {
		r.startUpstream(name, upstream.Addr, upstream.tls)
	}
}

func (r *soakRig) interruptWeb(random *rand.Rand) {
	r.faults.during(faultWebDown, func() {
		harness.Must(r.t, r.web.Close())
		time.Sleep(time.Duration(random.IntN(100)) * time.Millisecond)
		r.startWeb()
	})
}

// starve leaves caddy anything from no new descriptor at all to those that its streams give back.
func (r *soakRig) starve(random *rand.Rand) {
	r.faults.during(faultShortage, func() {
		r.LimitDescriptors(random.IntN(r.Descriptors()))
		time.Sleep(time.Duration(100+random.IntN(300)) * time.Millisecond)
		harness.Eventually(r.t, "caddy to run out of descriptors", func() bool {
			if r.starved = r.starved || len(r.Logs("too many open files")) > 0; !r.starved {
				r.LimitDescriptors(0)
			}
			return r.starved
		})
	})
	r.applyLimit()
}

// changeLimit goes from ample descriptors to fewer than there are clients, or back. The other faults go on under either.
func (r *soakRig) changeLimit(*rand.Rand) {
	r.tight = !r.tight
	r.applyLimit()
}

func (r *soakRig) applyLimit() {
	if !r.tight {
		r.LimitDescriptors(soakDescriptors)
		return
	}
	const caddysReserve = 32
	limit := r.restingDescriptors + caddysReserve + soakClients
	r.LimitDescriptors(limit)
	// The streams that were accepted under the higher limit may hold the reserve, which a reload needs.
	harness.Eventually(r.t, "the reserve of descriptors to be free", func() bool { return r.Descriptors() <= limit-caddysReserve/2 })
}
