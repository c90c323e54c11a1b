package fetch

// Pipelining must never cost a client a reply that it would get one request at a time.
// So a request that is sent early is only a head start: if its body does not fit, or it
// fails in a way that the client's other requests may have caused, it is repeated in its turn.

import (
	"errors"
	"net/http"
	"os"
	"sync/atomic"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop/httpclient"
	"github.com/caddy-ioloop/ioloop/internal/root"
	"github.com/caddy-ioloop/ioloop/layer4/httpservice"
)

const (
	// Bodies up to mediumBody may wait in memory, while all of them together fit in memoryBudget.
	mediumBody   = 1 << 20
	memoryBudget = 16 << 20

	// backoff is how long a client's requests go one at a time after the service failed to take more.
	backoff = time.Minute
)

var errPostponed = errors.New("there is no room for a reply before its turn")

// A storage has the bodies that wait for their clients, in the whole process.
type storage struct {
	reservedMemory atomic.Int64
	disk           spoolDisk
}

func newStorage(*root.Root) *storage {
	return &storage{disk: spoolDisk{budget: 4 << 30, stallTime: 10 * time.Second, bodies: map[*storedBody]struct{}{}}}
}

// reserve reports whether the body may grow to size in memory.
func (r *reply) reserve(size int64) bool {
	more := size - r.reserved
	if size > mediumBody {
		return false
	}
	reserved := &r.session.handler.storage.reservedMemory
	if reserved.Add(more) > memoryBudget {
		reserved.Add(-more)
		return false
	}
	r.reserved = size
	r.session.releaseOnClose()
	return true
}

// extraTime keeps the delays that pipelining causes out of a request's timeout: the service's work
// on the client's other requests, and the wait behind other clients' early ones.
func (r *reply) extraTime(queued time.Duration) time.Duration {
	s := r.session
	timeout := s.handler.timeout()
	if r != s.oldest && (s.oldest.state == gathering || !s.handler.repeatable) {
		return timeout
	}
	if others := s.handler.Pipeline - 1; int(queued/timeout) >= others {
		queued = time.Duration(others) * timeout
	}
	return max(timeout-time.Since(s.lastFinished), timeout+queued-time.Since(r.began))
}

// shouldRepeat reports whether the request's outcome might be better in its turn.
func (r *reply) shouldRepeat(err error) bool {
	s := r.session
	switch {
	case errors.Is(err, errPostponed):
		return true
	case !r.overlapped || r.retried || r.state != gathering || !s.handler.repeatable || s.conn.Closed():
		return false
	case r.status == http.StatusTooManyRequests, r.status == http.StatusServiceUnavailable:
	case errors.Is(err, os.ErrDeadlineExceeded):
		// A service with one worker may be waiting on the kept-alive connection of an earlier request.
		if r == s.oldest && (!r.early || s.lastAnswered.Before(r.began)) {
			return false
		}
		s.postponeRequests()
	case err == nil, errors.Is(err, httpclient.ErrBodyTooLarge), errors.Is(err, httpclient.ErrBadResponse), errors.Is(err, httpservice.ErrUnwanted):
		return false
	}
	r.retried = true
	return true
}

func (r *reply) postpone() {
	r.release()
	r.state, r.status, r.body = postponed, 0, nil
	r.session.window = 1
}

// postponeRequests cancels the early requests that are in flight.
func (s *session) postponeRequests() {
	for r := s.oldest.next; r != nil; r = r.next {
		if r.fetch != nil {
			r.fetch.SetError(errPostponed)
		}
	}
}

// noteOutcome records a request's final outcome.
func (r *reply) noteOutcome(err error) {
	s := r.session
	s.lastFinished = time.Now()
	if err != nil {
		return
	}
	s.lastAnswered = s.lastFinished
	if r.retried && r.status < http.StatusBadRequest {
		s.serialUntil = s.lastFinished.Add(backoff)
	}
}

// resizeWindow sends fewer requests early after a reply that could not have waited in memory, and more after one that could.
func (s *session) resizeWindow(written *reply) {
	size := written.length // -1 if it was streamed in chunks
	fits := size >= 0 && (size <= smallBody || size <= mediumBody && s.handler.storage.reservedMemory.Load() < memoryBudget/2)
	if fits && !s.lastFinished.Before(s.serialUntil) || !s.handler.repeatable {
		s.window = min(s.window+1, s.handler.Pipeline)
	} else {
		s.window = 1
	}
}
