// Package health finds out whether an upstream works: from clients' dials, and from tests of its own.
package health

import (
	"cmp"
	"errors"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/clock"
)

// shortageRetry is the pause before a test is made again, if we had no descriptor or port for it.
const shortageRetry = time.Second

// ErrNoVerdict is the result of a check that says nothing either way.
var ErrNoVerdict = errors.New("the check could not tell")

// Rules say how an upstream is judged. Pools with equal Rules share a [Tester].
type Rules struct {
	// CheckKey is the same for active checks that ask the same thing. It is empty if there is none.
	CheckKey          string
	Interval, Timeout time.Duration
	Rise, Fall        int

	// DialKey is the same for clients' dials that are made in the same way.
	DialKey      string
	MaxFails     int
	FailDuration time.Duration // zero remembers no failure
}

// A Subject is the upstream that a [Tester] tests. Its functions run on the tester's loop.
type Subject struct {
	// Addresses calls f with those of a host name, or else with one that is zero.
	Addresses func(owner eventloop.Owner, f func([]netip.Addr, error))
	// Check is the active check, if there is one, and CheckNetwork is the network that it vouches for.
	Check        func(eventloop.Owner, netip.Addr) Test
	CheckNetwork Network
	// Dial connects over TCP, and closes at once.
	Dial func(eventloop.Owner, netip.Addr) Test
}

// A Test is one try of one address. Sockets ends when its descriptors are free, which may be after its Result.
type Test struct{ Result, Sockets *eventloop.Future[struct{}] }

// A Change is news of an upstream. Text, if not empty, follows its name in the log.
type Change struct {
	Level zapcore.Level
	Text  string
	Why   error
}

// A Tester holds the health of one upstream, and runs its tests. Each address of a host name is tested by itself.
type Tester struct {
	Rules
	subject atomic.Pointer[Subject]
	changed func(*Tester, Change)
	lab     *Lab
	loop    *eventloop.Loop

	verdict atomic.Pointer[Verdict]
	upAt    atomic.Int64
	records [Networks]record
	lock    sync.Mutex // for a change of records

	// Only the tester's loop touches these.
	life    *eventloop.Future[struct{}]
	current []netip.Addr
	results map[netip.Addr]*result
}

// A result is what the checks of one address have shown.
type result struct {
	state       State
	why         error
	running     bool
	consecutive int // checks in a row that went against state
}

// Use has the tester go on with the newest config's subject, whose certificates are the freshest.
func (t *Tester) Use(s *Subject) { t.subject.Store(s) }

// Start begins the tests. Call it once, after Use.
func (t *Tester) Start() {
	if t.CheckKey != "" {
		t.loop.Post(t.startChecks)
	}
	for network := range Networks {
		if outage := t.Outage(network); outage != nil {
			t.loop.Post(func() { t.scheduleRetest(network, outage.Since) })
		}
	}
}

// Stop ends the tests, and leaves the last verdict.
func (t *Tester) Stop() { t.loop.Post(func() { t.owner().Cancel() }) }

// AddressesChanged has a host name's new addresses tested at once.
func (t *Tester) AddressesChanged() {
	t.loop.Post(func() {
		if t.CheckKey != "" {
			t.checkAddresses(true)
		}
		if t.Outage(TCP) != nil {
			t.retest(TCP)
		}
	})
}

// Verdict returns the latest.
func (t *Tester) Verdict() *Verdict { return t.verdict.Load() }

// UpAt returns when the upstream last came back from being down or failing, or zero.
func (t *Tester) UpAt() time.Duration { return time.Duration(t.upAt.Load()) }

// owner ends with Stop. Call it on the loop.
func (t *Tester) owner() *eventloop.Future[struct{}] {
	if t.life == nil {
		t.life = eventloop.NewFuture[struct{}](t.loop)
	}
	return t.life
}

// run makes one test, when there is room for it. If the tester still runs, it then calls done with the time at which that began.
func (t *Tester) run(test func(eventloop.Owner, netip.Addr) Test, address netip.Addr, broken bool, done func(time.Duration, error)) {
	t.lab.limitFor(broken).enter(t.owner(), func() *eventloop.Future[struct{}] {
		began, running := clock.Now(), test(t.owner(), address)
		running.Result.AddDoneCallback(func(_ struct{}, err error) {
			if !t.owner().Done() {
				done(began, err)
			}
		})
		return running.Sockets
	})
}

func (t *Tester) startChecks() {
	t.results = map[netip.Addr]*result{}
	inherited := t.Verdict()
	for _, address := range inherited.Passing {
		t.results[address] = &result{state: Up}
	}
	for _, address := range inherited.Failing {
		t.results[address] = &result{state: Down, why: inherited.Why}
	}
	check := func() { t.checkAddresses(false) }
	eventloop.CallEvery(t.owner(), t.Interval, check)
	check()
}

func (t *Tester) checkAddresses(onlyNew bool) {
	t.subject.Load().Addresses(t.owner(), func(addresses []netip.Addr, err error) {
		switch {
		case t.owner().Done():
		case err == nil:
			t.checkEach(addresses, onlyNew)
		case !t.excuses(err):
			t.publish(Verdict{State: Down, Why: err})
		case t.Verdict().State == Checking:
			eventloop.CallLater(t.owner(), shortageRetry, func() { t.checkAddresses(true) })
		}
	})
}

func (t *Tester) checkEach(addresses []netip.Addr, onlyNew bool) {
	t.current = addresses
	for _, address := range addresses {
		r := t.results[address]
		if r == nil {
			r = new(result)
			t.results[address] = r
		}
		if !r.running && (!onlyNew || r.state == Checking) {
			t.check(address, r)
		}
	}
	t.judge()
}

// excuses reports whether a failure is our own.
func (t *Tester) excuses(err error) bool {
	if !IsOurShortage(err) {
		return false
	}
	t.changed(t, Change{zap.WarnLevel, "could not be checked", err})
	return true
}

func (t *Tester) check(address netip.Addr, r *result) {
	r.running = true
	t.run(t.subject.Load().Check, address, r.state == Down, func(_ time.Duration, err error) {
		switch {
		case t.results[address] != r: // the address has left DNS
		case errors.Is(err, ErrNoVerdict):
			r.running = false
			t.changed(t, Change{zap.WarnLevel, "could not be checked", err})
		case err != nil && t.excuses(err):
			// At a random time, or the same checks would always come first and leave the others nothing.
			pause := min(t.Interval, shortageRetry)
			eventloop.CallLater(t.owner(), pause/2+rand.N(pause), func() { t.check(address, r) })
		default:
			t.checked(r, err)
		}
	})
}

func (t *Tester) checked(r *result, err error) {
	r.running = false
	shown, needed := Up, t.Rise
	if err != nil {
		shown, needed, r.why = Down, t.Fall, err
	}
	before := r.state
	r.consecutive++
	if r.state == shown || r.state == Checking || r.consecutive >= needed {
		r.state, r.consecutive = shown, 0
	}
	if r.state != before || len(t.current) == 1 { // or a name with many addresses would be judged once for each
		t.judge()
	}
}

// judge makes the verdict: up while any address is. One that has left DNS serves until the new ones are decided.
func (t *Tester) judge() {
	v := Verdict{State: Down}
	for _, address := range t.current {
		switch r := t.results[address]; r.state {
		case Up:
			v.Passing = append(v.Passing, address)
		case Down:
			v.Failing, v.Why = append(v.Failing, address), cmp.Or(v.Why, r.why)
		default:
			v.Undecided = true
		}
	}
	if len(v.Passing) == 0 && v.Undecided {
		before := t.Verdict()
		v.Passing = slices.DeleteFunc(slices.Clone(before.Passing), func(address netip.Addr) bool { return t.results[address].state != Up })
		if len(v.Passing) == 0 && before.State != Up {
			return
		}
	}
	if len(t.results) > len(t.current) {
		kept := map[netip.Addr]*result{}
		for _, address := range slices.Concat(t.current, v.Passing) {
			kept[address] = t.results[address]
		}
		t.results = kept
	}
	if len(v.Passing) > 0 {
		v.State = Up
	}
	t.publish(v)
}

func (t *Tester) publish(v Verdict) {
	before := t.Verdict()
	v.Since = before.Since
	if v.State != before.State {
		v.Since = clock.Now()
	}
	if v.State == Up && before.State == Down {
		t.upAt.Store(int64(v.Since))
		t.forgetFailures(t.subject.Load().CheckNetwork)
	}
	t.verdict.Store(&v)

	switch {
	case v.State == before.State && v.sameAddresses(before):
	case v.State == before.State:
		t.changed(t, Change{})
	case v.State == Down:
		t.changed(t, Change{zap.WarnLevel, "is down", v.Why})
	case before.State == Down:
		t.changed(t, Change{zap.InfoLevel, "is up", nil})
	default:
		t.changed(t, Change{zap.DebugLevel, "passed its first check", nil})
	}
}
