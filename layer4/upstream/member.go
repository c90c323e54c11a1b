package upstream

import (
	"errors"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/layer4"
)

var epoch = time.Now()

// now is a time that fits in an atomic, on a clock that nobody sets.
func now() time.Duration { return time.Since(epoch) }

// A member is what the process knows about an address, whichever configs and routes name it.
type member struct {
	name string

	open     atomic.Int64 // connections, those being dialled included
	draining atomic.Bool
	upSince  atomic.Int64
	release  func(eventloop.Cause, error) // made once, for all its connections

	failures     atomic.Pointer[failures]
	failuresLock sync.Mutex   // for writers
	failuresKept atomic.Int64 // the largest max_fails

	tracked layer4.PerLoop[trackedConns]

	dialSeconds prometheus.Observer
	dialErrors  prometheus.Counter

	// Guarded by the registry's lock.
	users       int
	monitors    []*monitor
	forgetTimer *time.Timer
}

func newMember(name string) *member {
	s := &member{name: name, dialSeconds: dialSeconds.WithLabelValues(name), dialErrors: dialErrors.WithLabelValues(name)}
	s.release = func(eventloop.Cause, error) { s.open.Add(-1) }
	s.upSince.Store(int64(now()))
	return s
}

// reserve counts one more connection, unless there are limit already. Zero is no limit.
func (s *member) reserve(limit int) bool {
	for {
		n := s.open.Load()
		if limit > 0 && n >= int64(limit) {
			return false
		}
		if s.open.CompareAndSwap(n, n+1) {
			return true
		}
	}
}

// An outage is a time in which an upstream is known not to work.
type outage struct {
	since time.Duration
	why   error
}

// failures are an address's latest failed dials. Routes that share them each judge by their own options.
type failures struct {
	times []time.Duration // oldest first
	// Once a route has found them too many:
	outage *outage
	until  time.Duration
}

// rememberedUntil returns when fewer than max_fails will be left.
func (f *failures) rememberedUntil(options *PassiveChecks) time.Duration {
	if len(f.times) < options.MaxFails {
		return 0
	}
	return f.times[len(f.times)-options.MaxFails] + options.failDuration()
}

func (s *member) failedLately(options *PassiveChecks) bool {
	f := s.failures.Load()
	return f != nil && now() < f.rememberedUntil(options)
}

func (s *member) noteFailure(options *PassiveChecks, err error) {
	s.failuresLock.Lock()
	defer s.failuresLock.Unlock()
	var f failures
	if before := s.failures.Load(); before != nil {
		f = *before
	}
	at := now()
	f.times = append(f.times, at) // readers of the old value never look past its end
	f.times = f.times[max(0, len(f.times)-int(s.failuresKept.Load())):]
	if until := f.rememberedUntil(options); until > at {
		since := at
		if f.outage != nil {
			since = f.outage.since
		} else {
			layer4.Log().Warn("upstream "+s.name+" is failing, and will be tried last", s.logField(), zap.Error(err))
		}
		f.outage, f.until = &outage{since, err}, max(f.until, until)
	}
	s.failures.Store(&f)
}

// noteSuccess ends an outage, unless the dial began before its last failure and so proves nothing.
func (s *member) noteSuccess(began time.Duration) {
	at := now()
	s.dialSeconds.Observe((at - began).Seconds())
	if f := s.failures.Load(); f == nil || f.outage == nil {
		return
	}
	s.failuresLock.Lock()
	defer s.failuresLock.Unlock()
	if f := s.failures.Load(); f != nil && f.outage != nil && began > f.times[len(f.times)-1] {
		s.failures.Store(nil)
		s.upSince.Store(int64(at))
		layer4.Log().Info("upstream "+s.name+" takes connections again", s.logField())
	}
}

func (s *member) logField() zap.Field { return zap.String("upstream", s.name) }

var shortages = []syscall.Errno{
	syscall.EMFILE, syscall.ENFILE, syscall.EADDRNOTAVAIL, syscall.EADDRINUSE, syscall.ENOBUFS, syscall.ENOMEM, syscall.ENOSPC,
}

// isOurShortage reports whether a dial failed for want of descriptors, ports or memory, which says nothing of the upstream.
func isOurShortage(err error) bool {
	if call, ok := errors.AsType[*os.SyscallError](err); ok && call.Syscall == "bind" {
		return true
	}
	lookup, fromResolver := errors.AsType[*net.DNSError](err) // which keeps only its cause's text
	return slices.ContainsFunc(shortages, func(errno syscall.Errno) bool {
		return errors.Is(err, errno) || fromResolver && strings.Contains(lookup.Err, errno.Error())
	})
}
