package upstream

import (
	"net/netip"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/layer4/dial"
	"github.com/caddy-ioloop/ioloop/layer4/upstream/internal/health"
)

// A HealthCheck asks whether an upstream works. It is a Caddy module in the namespace ioloop.checks.
type HealthCheck interface {
	// Start tests one address once, on owner's loop, and passes unless the Future fails. Several loops may call it at once.
	// The owner ends when health_timeout is up, so a check needs no timer. Its connections are closed politely after its result.
	Start(owner eventloop.Owner, t *Target) *eventloop.Future[struct{}]
}

// A TargetValidator is a [HealthCheck] that cannot test every target. It is asked while the config loads.
type TargetValidator interface {
	ValidateTarget(t *Target) error
}

// A ScriptedCheck is a [HealthCheck] that takes options such as health_send or health_uri. It gets them after its Provision.
type ScriptedCheck interface {
	UseScript(Script) error
}

// A PrimaryCheck is a [HealthCheck] that may look for the one upstream that takes writes. If it does, close_if_unhealthy
// is on, health_interval defaults to 2s, and while several upstreams pass, only the one that was in use gets clients.
type PrimaryCheck interface {
	WantsPrimary() bool
}

// ErrNoVerdict is wrapped in the error of a check that could not tell. The upstream's state stays as it is.
var ErrNoVerdict = health.ErrNoVerdict

// A Target is what one check tests.
type Target struct {
	// Network and Address say where Dial connects. They have the health_port, if there is one.
	Network, Address string

	// ServerName is the name by which the upstream is known: the one that TLS verifies, or else its host.
	ServerName string

	// UDP says that the pool sends datagrams to this address.
	UDP bool

	// Dialer has the upstream's PROXY header and TLS or, for a health_port, health_tls. A check may change it before it dials.
	Dialer dial.Dialer

	flowAddress netip.AddrPort
	sockets     *eventloop.Future[struct{}] // owns the connections, which outlast the result
	open        map[*eventloop.Stream]bool
	lacks       error
}

// Dial opens a connection.
func (t *Target) Dial() *eventloop.Future[*eventloop.Stream] {
	dialled := t.Dialer.Dial(t.sockets, t.Network, t.Address)
	dialled.AddDoneCallback(func(s *eventloop.Stream, err error) {
		if err == nil {
			t.open[s] = true
			s.OnClose(func(eventloop.Cause, error) { delete(t.open, s) })
		}
	})
	return dialled
}

// DialFlow opens a UDP flow. The header, if any, goes in front of each datagram.
func (t *Target) DialFlow() (flow *eventloop.Flow, header []byte, err error) {
	flow, err = t.Dialer.ConnectFlow(t.sockets, t.flowAddress)
	if err == nil && t.Dialer.Header != nil {
		header = t.Dialer.Header(nil)
	}
	return flow, header, err
}

// Lacks says what is wrong with the answer so far. It is the check's error if the time runs out.
func (t *Target) Lacks(err error) { t.lacks = err }

// hangUpTime is how long a server has to finish what it is saying, and to close its side.
const hangUpTime = time.Second

// hangUp ends our side and reads what is left, because closing on unread input would send the server a reset.
func (t *Target) hangUp() {
	finish := func() { t.sockets.SetResult(struct{}{}) }
	left := 0
	for s := range t.open {
		if s.Closed() {
			continue
		}
		left++
		s.OnClose(func(eventloop.Cause, error) {
			left--
			if left == 0 {
				finish()
			}
		})
		s.SetReceiver(discard{})
		s.CloseWrite()
		s.SetIdleTimeout(2 * hangUpTime)
	}
	if left == 0 {
		finish()
		return
	}
	eventloop.CallLater(t.sockets, hangUpTime, finish)
}

type discard struct{}

func (discard) OnData(_ *eventloop.Stream, in []byte) int { return len(in) }
func (discard) OnEOF(s *eventloop.Stream, _ []byte)       { s.Close() }
