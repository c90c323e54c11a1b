package eventloop

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strconv"
	"syscall"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop/internal/sys"
)

const (
	defaultDialTimeout = 30 * time.Second
	// headStart is how long an address is given before the next is tried beside it (RFC 8305).
	headStart = 250 * time.Millisecond
)

// A Dialer opens streams. The zero value is ready to use, and loops may share one.
type Dialer struct {
	// Timeout bounds resolving, connecting and the handshake together. The default is 30 s.
	Timeout time.Duration

	// TLS, if set, is used for a handshake. Its ServerName defaults to the host dialled.
	TLS *tls.Config

	// LocalAddrs are addresses to connect from. Those of the peer's family take turns,
	// and one that has no port left is passed over. If there is none, the kernel chooses.
	LocalAddrs []netip.AddrPort

	// Transparent lets LocalAddrs be other machines' addresses. See [CheckTransparent].
	Transparent bool

	// Probe is for a dial that is timed, such as a health check's. While descriptors are short it does
	// not wait in line: it takes one of the program's reserve, or else fails at once with EMFILE.
	Probe bool

	// Optional is for a dial that the program can do without. It fails at once with
	// EMFILE unless over half of the budget of descriptors is free.
	Optional bool

	// Resolve, if set, looks up host names in place of the loop's resolver. Its addresses are tried in order.
	Resolve func(owner Owner, network, host string) *Future[[]netip.Addr]

	// Permit, if set, is asked about each address before it is tried, and refuses it with an error.
	Permit func(netip.AddrPort) error
}

// CheckTransparent returns an error if the process may not dial transparently, which needs CAP_NET_ADMIN.
func CheckTransparent() error { return sys.CheckTransparent() }

// Dial connects to a "tcp", "tcp4", "tcp6" or "unix" address. A host name is
// resolved off the loop and all its addresses are tried, IPv6 racing IPv4. A
// failure is a [*net.OpError]. While descriptors are short, or a Unix listener's
// backlog is full, dials wait in order.
//
// The stream belongs to owner: it is closed when the owner ends, and cut if the
// owner was cut or failed.
func (dialer Dialer) Dial(owner Owner, network, address string) *Future[*Stream] {
	d := newDial()
	d.start(dialer, owner, network, address)
	return &d.Future
}

func newDial() *dial {
	d := new(dial)
	d.onTimeout = d.timeOut
	return d
}

func (d *dial) start(dialer Dialer, owner Owner, network, address string) {
	d.Dialer, d.network, d.address = dialer, network, address
	d.attach(owner)
	if d.Done() {
		return
	}
	d.deadline = later(d.loop.tick(), cmp.Or(d.Timeout, defaultDialTimeout))
	d.alarm.set(d, d.deadline, d.onTimeout)

	switch d.network {
	case "unix":
		d.try(netip.AddrPort{})
	case "tcp", "tcp4", "tcp6":
		d.resolve()
	default:
		d.giveUp(net.UnknownNetworkError(d.network))
	}
}

type dial struct {
	Future[*Stream]
	Dialer
	network, address string
	deadline         time.Duration
	alarm            alarm
	first            attempt

	untried  []netip.Addr
	port     uint16
	running  int16 // attempts
	starved  bool  // one of them had to wait for a descriptor
	lookedUp bool  // it had to wait for its addresses
	stagger  *Timer
	firstErr error

	done func(*Stream, error) // DialFunc's

	// Method values, each of which costs an allocation to make.
	onDone    func(*Stream, error)
	onTimeout func()
}

func (d *dial) giveUp(err error) {
	d.SetError(&net.OpError{Op: "dial", Net: d.network, Addr: dialledAddr{d.network, d.address}, Err: err})
}

func (d *dial) timeOut() {
	if d.starved {
		d.giveUp(starvedError{})
	} else {
		d.giveUp(os.ErrDeadlineExceeded)
	}
}

// A starvedError is a timeout for which the peer may not be to blame.
type starvedError struct{}

func (starvedError) Error() string {
	return "i/o timeout, after waiting for a descriptor: too many open files"
}
func (starvedError) Timeout() bool   { return true }
func (starvedError) Unwrap() []error { return []error{os.ErrDeadlineExceeded, syscall.EMFILE} }

type dialledAddr struct{ network, address string }

func (a dialledAddr) Network() string { return a.network }
func (a dialledAddr) String() string  { return a.address }

func (d *dial) resolve() {
	host, portText, err := net.SplitHostPort(d.address)
	if err != nil {
		d.giveUp(err)
		return
	}
	port, err := strconv.ParseUint(portText, 10, 16)
	if err != nil {
		d.giveUp(fmt.Errorf("the port %q is not a number up to 65535", portText))
		return
	}
	d.port = uint16(port)

	if ip, err := netip.ParseAddr(cmp.Or(host, "127.0.0.1")); err == nil {
		d.connect(ip)
		return
	}
	found := d.lookUp(host)
	if found.Done() {
		d.resolved(found.Result())
	} else {
		d.lookedUp = true
		found.AddDoneCallback(d.resolved)
	}
}

func (d *dial) resolved(addresses []netip.Addr, err error) {
	switch {
	case d.Done():
	case err != nil:
		d.giveUp(err)
	default:
		d.untried = addresses
		d.tryNext()
	}
}

func (d *dial) lookUp(host string) *Future[[]netip.Addr] {
	if d.Resolve != nil {
		return d.Resolve(d, d.network, host)
	}
	return d.loop.resolve(d, d.network, host)
}

func (d *dial) tryNext() {
	d.stagger.Cancel()
	if len(d.untried) == 0 {
		if d.running == 0 {
			d.giveUp(cmp.Or(d.firstErr, errWrongFamily))
		}
		return
	}
	ip := d.untried[0]
	d.untried = d.untried[1:]
	if len(d.untried) > 0 {
		d.stagger = CallLater(d, headStart, d.tryNext)
	}
	d.connect(ip)
}

var errWrongFamily = errors.New("the host has no address of that IP version")

func (d *dial) connect(ip netip.Addr) {
	ip = ip.Unmap()
	if d.network == "tcp4" && !ip.Is4() || d.network == "tcp6" && ip.Is4() {
		d.tryNext()
		return
	}
	remote := netip.AddrPortFrom(ip, d.port)
	if d.Permit != nil {
		if err := d.Permit(remote); err != nil {
			d.attemptFailed(err)
			return
		}
	}
	d.try(remote)
}

func (d *dial) attemptFailed(err error) {
	d.firstErr = cmp.Or(d.firstErr, err)
	d.tryNext()
}

func (d *dial) connected(s *Stream) {
	if d.TLS == nil {
		d.succeed(s)
		return
	}
	// The race is over, and the stream is the dial's until its handshake is done.
	d.scope.clear(false)
	d.scope.add(&s.link, s)

	config := d.TLS
	if config.ServerName == "" && d.network != "unix" {
		config = config.Clone()
		config.ServerName, _, _ = net.SplitHostPort(d.address)
	}
	left := max(d.deadline-d.loop.clock, 1)
	s.ConnectTLS(context.Background(), config, left).AddDoneCallback(func(_ *Stream, err error) {
		switch {
		case d.Done():
		case err != nil:
			d.giveUp(err)
		default:
			d.succeed(s)
		}
	})
}

func (d *dial) succeed(s *Stream) {
	s.link.remove()
	if s.state == open {
		d.owner.owned().add(&s.link, s)
	}
	d.lend(s, (*unclaimedStream)(s))
}

// An unclaimedStream is closed if its dial is cancelled before anybody has taken it.
type unclaimedStream Stream

func (*unclaimedStream) seen()       {}
func (s *unclaimedStream) giveBack() { (*Stream)(s).Close() }
