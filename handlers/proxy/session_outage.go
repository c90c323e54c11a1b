package proxy

import "time"

const (
	// deadAfter is how long an upstream that has answered a session must refuse it, or be silent while
	// its checks fail, before the session ends. The client's next datagram then finds another upstream.
	deadAfter = 2 * time.Second

	// backAfter is how long datagrams must go unrefused for an earlier refusal to be forgotten. It
	// is long because a host sends about one ICMP error a second, for all of our sessions together.
	backAfter = 30 * time.Second
)

// An outage is what a session has seen of its upstream since the last reply. Each time is zero until it starts.
type outage struct {
	silentSince time.Duration
	refusals    *refusals // nil until the first, since idle sessions are many
}

type refusals struct {
	since     time.Duration
	sentSince time.Duration // of the first datagram after the latest refusal
}

// awaitsSend reports whether the next datagram is one to call sent for. The others need no look at the clock.
func (o *outage) awaitsSend() bool {
	return o.refusals != nil && o.refusals.since != 0 && o.refusals.sentSince == 0
}

func (o *outage) sent(at time.Duration) { o.refusals.sentSince = at }

// refused notes a refusal, and reports whether the upstream has kept refusing for too long.
func (o *outage) refused(at time.Duration) bool {
	if r := o.refusals; r == nil || r.sentSince != 0 && at-r.sentSince >= backAfter {
		o.refusals = new(refusals)
	}
	o.refusals.sentSince = 0
	return lasted(&o.refusals.since, at)
}

// unanswered notes a datagram, and reports whether the upstream has been silent for too long.
func (o *outage) unanswered(at time.Duration) bool { return lasted(&o.silentSince, at) }

// lasted reports whether deadAfter has passed since a time, which then starts again. It starts one that is zero.
func lasted(since *time.Duration, at time.Duration) bool {
	began := *since
	if began != 0 && at-began < deadAfter {
		return false
	}
	*since = at
	return began != 0
}
