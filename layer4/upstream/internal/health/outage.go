package health

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/clock"
)

// A Network is a kind of client. An upstream may be failing for one and not for the other.
type Network uint8

// TCP stands for Unix sockets too.
const (
	TCP Network = iota
	UDP
	Networks // their number
)

// A record is what one network's clients have found.
type record struct {
	outage   atomic.Pointer[Outage] // nil unless it is failing
	trial    atomic.Bool            // the next client may try it, though it is failing
	failures []time.Duration        // the last MaxFails, oldest first; guarded by the tester's lock

	// Only the tester's loop touches these.
	nextRetest *eventloop.Timer
	retests    int // that are running
}

// An Outage is a time in which an upstream fails its clients. It does not change.
type Outage struct {
	Since time.Duration
	Why   error
	// NeedsReply is set if the upstream failed after it had accepted. A dial then proves nothing, and only a client can try it.
	NeedsReply bool

	lastFailure time.Duration
}

// Outage returns nil unless the upstream is failing.
func (t *Tester) Outage(n Network) *Outage { return t.records[n].outage.Load() }

// OffersTrial reports whether one client may try the upstream, though it is failing.
func (t *Tester) OffersTrial(n Network) bool { return t.records[n].trial.Load() }

// TakeTrial is for a client that has chosen the upstream.
func (t *Tester) TakeTrial(n Network) {
	if t.OffersTrial(n) && t.records[n].trial.Swap(false) {
		t.changed(t, Change{})
	}
}

// Fail counts a failure, unless it was for want of our own descriptors, ports or memory.
func (t *Tester) Fail(n Network, why error, needsReply bool) {
	if t.FailDuration == 0 || IsOurShortage(why) {
		return
	}
	began := t.noteFailure(n, why, needsReply)
	if began {
		t.changed(t, Change{zap.WarnLevel, "is failing, and will be tried last", why})
	}
}

// noteFailure reports whether an outage has begun.
func (t *Tester) noteFailure(n Network, why error, needsReply bool) bool {
	t.lock.Lock()
	defer t.lock.Unlock()
	r, at := &t.records[n], clock.Now()
	if outage := r.outage.Load(); outage != nil {
		r.outage.Store(&Outage{outage.Since, why, needsReply, at})
		return false
	}
	r.failures = append(r.failures[max(0, len(r.failures)+1-t.MaxFails):], at)
	if len(r.failures) < t.MaxFails || at-r.failures[0] >= t.FailDuration {
		return false
	}
	r.failures = nil
	r.outage.Store(&Outage{at, why, needsReply, at})
	t.loop.Post(func() { t.scheduleRetest(n, at) })
	return true
}

// Succeed ends an outage, unless the attempt began before its last failure and so proves nothing.
func (t *Tester) Succeed(n Network, began time.Duration) {
	if t.Outage(n) == nil {
		return
	}
	ended := t.endOutage(n, began)
	if ended {
		t.changed(t, Change{zap.InfoLevel, "takes connections again", nil})
	}
}

func (t *Tester) endOutage(n Network, began time.Duration) bool {
	t.lock.Lock()
	defer t.lock.Unlock()
	outage := t.Outage(n)
	if outage == nil || began <= outage.lastFailure {
		return false
	}
	t.upAt.Store(int64(clock.Now()))
	t.records[n].outage.Store(nil)
	t.records[n].trial.Store(false)
	return true
}

// forgetFailures is for an upstream that its check has found to be back.
func (t *Tester) forgetFailures(n Network) { t.endOutage(n, clock.Now()) }

// scheduleRetest goes on for as long as the outage that began at since.
func (t *Tester) scheduleRetest(n Network, since time.Duration) {
	r := &t.records[n]
	r.nextRetest.Cancel()
	r.nextRetest = eventloop.CallLater(t.owner(), t.FailDuration, func() {
		if outage := t.Outage(n); outage != nil && outage.Since == since {
			t.scheduleRetest(n, since)
			t.retest(n)
		}
	})
}

// retest sees whether a failing upstream is back: by its check, or else by a dial, or else by letting one client try.
func (t *Tester) retest(n Network) {
	s, r, outage := t.subject.Load(), &t.records[n], t.Outage(n)
	test := s.Check
	switch {
	case outage == nil || r.retests > 0 || t.Verdict().State == Down: // its check then says when it is back
		return
	case outage.NeedsReply && n == TCP, n == UDP && (test == nil || s.CheckNetwork != UDP):
		r.trial.Store(true)
		t.changed(t, Change{})
		return
	case test == nil || s.CheckNetwork != n:
		test = s.Dial
	}
	r.retests++
	s.Addresses(t.owner(), func(addresses []netip.Addr, _ error) {
		r.retests += len(addresses) - 1
		for _, address := range addresses {
			t.run(test, address, true, func(began time.Duration, err error) {
				r.retests--
				if err == nil {
					t.Succeed(n, began)
				}
			})
		}
	})
}

// IsOurShortage reports whether a dial failed for want of descriptors, ports or memory, which says nothing of the upstream.
func IsOurShortage(err error) bool {
	if call, ok := errors.AsType[*os.SyscallError](err); ok && call.Syscall == "bind" {
		return true
	}
	shortages := []syscall.Errno{
		syscall.EMFILE, syscall.ENFILE, syscall.EADDRNOTAVAIL, syscall.EADDRINUSE, syscall.ENOBUFS, syscall.ENOMEM, syscall.ENOSPC,
	}
	lookup, fromResolver := errors.AsType[*net.DNSError](err) // which keeps only its cause's text
	return slices.ContainsFunc(shortages, func(errno syscall.Errno) bool {
		return errors.Is(err, errno) || fromResolver && strings.Contains(lookup.Err, errno.Error())
	})
}
