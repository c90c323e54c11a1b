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
	// backlogRetry is the wait for a Unix listener whose backlog is full, of which no event tells.
	backlogRetry = 5 * time.Millisecond
)

// A Dialer opens streams. The zero value is ready to use, and loops may share one.
type Dialer struct {
	// Timeout bounds resolving, connecting and the handshake together. The default is 30 s.
	Timeout time.Duration

	// TLS, if set, is used for a handshake. Its ServerName defaults to the host dialled.
	TLS *tls.Config

	// LocalAddrs are addresses to connect from. The first of the peer's family is used, if there is one.
	LocalAddrs []netip.AddrPort

	// Permit, if set, is asked about each address before it is tried, and refuses it with an error.
	Permit func(netip.AddrPort) error
}

// Dial connects to a "tcp", "tcp4", "tcp6" or "unix" address. A host name is
// resolved off the loop and all its addresses are tried, IPv6 racing IPv4. A
// failure is a [*net.OpError].
//
// The stream belongs to owner: it is closed when the owner ends, and cut if the
// owner was cut or failed.
func (dialer Dialer) Dial(owner Owner, network, address string) *Future[*Stream] {
	d := &dial{Dialer: dialer, network: network, address: address}
	d.attach(owner)
	if d.Done() {
		return &d.Future
	}
	timeout := cmp.Or(d.Timeout, defaultDialTimeout)
	d.deadline = d.loop.tick() + timeout
	CallLater(d, timeout, func() { d.giveUp(os.ErrDeadlineExceeded) })

	switch network {
	case "unix":
		d.connectUnix()
	case "tcp", "tcp4", "tcp6":
		d.resolve()
	default:
		d.giveUp(net.UnknownNetworkError(network))
	}
	return &d.Future
}

type dial struct {
	Future[*Stream]
	Dialer
	network, address string
	deadline         time.Duration

	untried  []netip.Addr
	port     uint16
	running  int16 // attempts
	stagger  *Timer
	firstErr error
}

func (d *dial) giveUp(err error) {
	d.SetError(&net.OpError{Op: "dial", Net: d.network, Addr: dialledAddr{d.network, d.address}, Err: err})
}

type dialledAddr struct{ network, address string }

func (a dialledAddr) Network() string { return a.network }
func (a dialledAddr) String() string  { return a.address }

func (d *dial) connectUnix() {
	fd, err := sys.ConnectUnix(d.address)
	if errors.Is(err, syscall.EAGAIN) {
		CallLater(d, backlogRetry, d.connectUnix)
		return
	}
	d.await(fd, netip.AddrPort{}, err)
}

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

	if ip, err := netip.ParseAddr(cmp.Or(host, "127.0.0.1")); err == nil && ip.Zone() == "" {
		d.connect(ip)
		return
	}
	d.loop.names.resolve(d, host).AddDoneCallback(func(addresses []netip.Addr, err error) {
		switch {
		case d.Done():
		case err != nil:
			d.giveUp(err)
		default:
			d.untried = addresses
			d.tryNext()
		}
	})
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
	if d.untried = d.untried[1:]; len(d.untried) > 0 {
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
	var local netip.AddrPort
	for _, candidate := range d.LocalAddrs {
		if !local.IsValid() && candidate.Addr().Unmap().Is4() == ip.Is4() {
			local = candidate
		}
	}
	fd, err := sys.ConnectTCP(remote, local)
	d.await(fd, remote, err)
}

func (d *dial) attemptFailed(err error) {
	d.firstErr = cmp.Or(d.firstErr, err)
	d.tryNext()
}

// await watches a socket that has begun to connect, unless that failed with err.
func (d *dial) await(fd int, remote netip.AddrPort, err error) {
	if err != nil {
		d.attemptFailed(err)
		return
	}
	a := &attempt{dial: d, fd: fd, remote: remote}
	if err := d.loop.watch(fd, a, watchFlags[allEvents]); err != nil {
		sys.Close(fd)
		d.attemptFailed(err)
		return
	}
	d.running++
	d.scope.add(&a.link, a)
}

// An attempt is a socket that is connecting.
type attempt struct {
	link   link
	dial   *dial
	remote netip.AddrPort
	fd     int
	flags  sys.Flags
}

func (a *attempt) notice(flags sys.Flags) { a.flags = flags }
func (a *attempt) blame() (Owner, any)    { return a.dial, a.dial.Permit }

func (a *attempt) ownerEnded(bool) {
	a.dial.loop.forget(a.fd)
	sys.Close(a.fd)
}

func (a *attempt) run() {
	d := a.dial
	a.link.remove()
	d.running--
	var fault error
	if a.flags&sys.Failed != 0 {
		fault = sys.TakeError(a.fd)
	}
	if fault == nil && a.reachedItself() {
		fault = syscall.ECONNREFUSED
		sys.ResetOnClose(a.fd) // or the port stays taken, in TIME_WAIT
	}
	// These two mean that the peer accepted, and may have spoken, before it reset.
	if fault != nil && !errors.Is(fault, syscall.ECONNRESET) && !errors.Is(fault, syscall.EPIPE) {
		a.ownerEnded(false)
		d.attemptFailed(os.NewSyscallError("connect", fault))
		return
	}

	s := d.loop.newStream(a.fd, a.remote)
	s.watchedFor = allEvents
	d.loop.watched[a.fd].watcher = s
	s.notice(a.flags &^ sys.Failed)
	d.connected(s)
	if fault != nil {
		s.breakWith(fault)
	}
}

// reachedItself detects a socket that was given the very port that it dialled, where nothing listens.
// That takes a system call, so it looks only where Linux hands out ports by default.
func (a *attempt) reachedItself() bool {
	const firstEphemeralPort = 32768
	return a.remote.Port() >= firstEphemeralPort && sys.LocalAddr(a.fd) == a.remote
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
