package limits

import (
	"fmt"
	"maps"
	"strconv"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/internal/clock"
	"github.com/caddy-ioloop/ioloop/internal/handover"
)

// carried is what a new process gets of one limit: how long each rate needs to recover, and each ban has to go.
type carried struct {
	Name                       Name
	Options                    Options
	Debt                       time.Duration
	Debts, DatagramDebts, Bans map[Key]time.Duration
}

func (r *Registry) pack() (all []carried) {
	now := clock.Now()
	for _, l := range r.all() {
		rules := l.rules.Load()
		c := carried{
			Name: l.name, Options: rules.Options,
			Debts: rules.each.debts(now), DatagramDebts: rules.eachDatagram.debts(now), Bans: rules.banned.left(now),
		}
		if rules.all != nil {
			c.Debt = max(time.Duration(rules.all.paidAt.Load())-now, 0)
		}
		all = append(all, c)
	}
	return all
}

func (r *Registry) joinUpgrades(x *handover.Exchange) {
	handover.Carry(x, "rates", r.pack, r.unpack)
	handover.Count(x, "limits", r.ownCounts, r.addOldCount)

	// The old process goes on admitting clients while the new one loads its config.
	late := handover.Handle(x, "rates", func(all []carried, _ []int) struct{} {
		r.takeUse(all)
		return struct{}{}
	})
	x.OnRetire(func() { _, _ = late.AskNext(r.pack()) }) // if the next process has gone, so has the need
}

func (r *Registry) unpack(all []carried) {
	for _, c := range all {
		r.find(c.Name).Set(c.Options, zap.NewNop()) // the config sets them again, with its log, before any client comes
	}
	r.takeUse(all)
}

// takeUse adds the old process's bans. Of what the two have used of a rate, it keeps the greater.
func (r *Registry) takeUse(all []carried) {
	now := clock.Now()
	for _, c := range all {
		rules := r.find(c.Name).rules.Load()
		if rules.Options != c.Options { // as when the new binary has other defaults
			continue
		}
		rules.all.raiseDebt(c.Debt, now)
		for client, debt := range c.Debts {
			rules.each.raiseDebt(client, debt, now)
		}
		for client, debt := range c.DatagramDebts {
			rules.eachDatagram.raiseDebt(client, debt, now)
		}
		for client, left := range c.Bans {
			rules.banned.add(client, left, now)
		}
	}
}

func (r *Registry) find(name Name) *Limit {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.limit(name)
}

// A count's key is its limit's name in nameFormat, a slash, and its client's Key, which is 0 for the total.
const nameFormat = "%q %q %d"

func (r *Registry) ownCounts() map[string]int64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	counts := map[string]int64{}
	for name, l := range r.limits {
		total := l.Open.Load()
		if total == 0 {
			continue
		}
		prefix := fmt.Sprintf(nameFormat+"/", name.Server, name.Route, name.Nth)
		counts[prefix+"0"] = total
		for client, n := range l.Clients.open.each {
			counts[prefix+strconv.FormatUint(uint64(client), 16)] = n
		}
	}
	for key, n := range r.ofOld {
		counts[key] -= n
	}
	maps.DeleteFunc(counts, func(_ string, n int64) bool { return n <= 0 })
	return counts
}

func (r *Registry) addOldCount(key string, delta int64) {
	var name Name
	slash := strings.LastIndexByte(key, '/')
	client, clientErr := strconv.ParseUint(key[slash+1:], 16, 64)
	_, nameErr := fmt.Sscanf(key, nameFormat, &name.Server, &name.Route, &name.Nth)
	if clientErr != nil || nameErr != nil {
		return
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	r.ofOld[key] += delta
	if r.ofOld[key] == 0 {
		delete(r.ofOld, key)
	}
	if client == 0 {
		r.limit(name).Open.Add(delta)
	} else {
		r.limit(name).Clients.add(Key(client), delta, None)
	}
}
