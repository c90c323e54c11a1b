package socks5

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/ownaddr"
	"github.com/caddy-ioloop/ioloop/internal/servername"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/dial"
)

const (
	requestTimeout = 10 * time.Second // from the start until the request is whole
	dialTimeout    = 10 * time.Second

	version, passwordVersion                      = 5, 1
	noAuthentication, byPassword, noAcceptableWay = 0, 2, 0xff
	connectCommand                                = 1
	ipv4Address, domainName, ipv6Address          = 1, 3, 4
)

// The codes of a reply.
const (
	succeeded = iota
	generalFailure
	notAllowed
	networkUnreachable
	hostUnreachable
	connectionRefused
	_
	commandNotSupported
	addressTypeNotSupported
)

// Handle implements layer4.Handler.
func (h *Handler) Handle(c *layer4.Conn) { h.negotiate(c, (*negotiation).connect) }

// negotiate calls connect once a client that it knows has sent a whole request.
func (h *Handler) negotiate(c *layer4.Conn, connect func(n *negotiation, host string, port uint16)) {
	eventloop.Go(c, func(co *eventloop.Coroutine) (any, error) {
		c.ExpectDial(true) // though the client is read first
		n := &negotiation{Handler: h, conn: c, co: co}
		timeout := eventloop.CallLater(c, requestTimeout, func() {
			c.CloseWith(eventloop.CauseHandshakeTimeout, fmt.Errorf("no whole SOCKS5 request came in %v", requestTimeout))
		})
		n.authenticate()
		host, port := n.readRequest()
		timeout.Cancel()
		if !c.Closed() {
			connect(n, host, port)
		}
		return nil, nil
	})
}

// A negotiation closes its connection at the first fault. Reads then return zeros, and writes do nothing.
type negotiation struct {
	*Handler
	conn *layer4.Conn
	co   *eventloop.Coroutine
}

func (n *negotiation) read(size int) []byte {
	if !n.conn.Closed() {
		bytes, err := n.conn.ReadBytes(n.co, size).Await(n.co)
		if err == nil {
			return bytes
		}
		n.conn.CloseWith(layer4.CauseBadInput, errors.New("the client closed before a whole SOCKS5 request"))
	}
	return make([]byte, size)
}

// readField reads a length and that many bytes.
func (n *negotiation) readField() []byte { return n.read(int(n.read(1)[0])) }

func (n *negotiation) expect(want byte, what string) {
	if got := n.read(1)[0]; got != want {
		n.conn.CloseWith(layer4.CauseBadInput, fmt.Errorf("%s begins with the version %d, not %d", what, got, want))
	}
}

func (n *negotiation) authenticate() {
	method := byte(noAuthentication)
	if len(n.passwords) > 0 {
		method = byPassword
	}
	n.expect(version, "the SOCKS greeting")
	if !slices.Contains(n.readField(), method) {
		n.conn.Write([]byte{version, noAcceptableWay})
		n.conn.CloseWith(layer4.CauseRefused, errors.New("the client offers no way to authenticate that socks5 is set up for"))
	}
	n.conn.Write([]byte{version, method})
	if method == noAuthentication {
		return
	}
	n.expect(passwordVersion, "the SOCKS5 password message")
	user := n.readField()
	password := n.readField()
	if !n.knows(user, password) && !n.conn.Closed() {
		layer4.Log().Warn("socks5 got a wrong user name or password", n.conn.LogField(), zap.String("user", layer4.Printable(string(user))))
		n.conn.Write([]byte{passwordVersion, generalFailure})
		n.conn.CloseWith(layer4.CauseRefused, errors.New("wrong SOCKS5 user name or password"))
	}
	n.conn.Write([]byte{passwordVersion, succeeded})
}

func (n *negotiation) readRequest() (host string, port uint16) {
	n.expect(version, "the SOCKS request")
	head := n.read(3) // the command, a zero and the type of the address
	switch head[2] {
	case ipv4Address:
		host = netip.AddrFrom4([4]byte(n.read(4))).String()
	case ipv6Address:
		host = netip.AddrFrom16([16]byte(n.read(16))).Unmap().String()
	case domainName:
		host = strings.ToLower(string(n.readField()))
	default:
		n.refuse(addressTypeNotSupported, layer4.CauseBadInput, fmt.Errorf("SOCKS5 has no address type %d", head[2]))
	}
	port = binary.BigEndian.Uint16(n.read(2))
	switch {
	case head[0] != connectCommand:
		n.refuse(commandNotSupported, layer4.CauseRefused, fmt.Errorf("the SOCKS5 command %d is not CONNECT", head[0]))
	case !servername.IsHost(host):
		n.refuse(hostUnreachable, layer4.CauseBadInput, fmt.Errorf("%q is not a host name or an IP address", host))
	}
	return host, port
}

func (n *negotiation) connect(host string, port uint16) {
	address := net.JoinHostPort(host, strconv.Itoa(int(port)))
	n.conn.SetUpstream(&address)
	server, err := n.dial(host, address)
	switch {
	case err == nil:
		n.reply(succeeded, server.LocalAddr())
		eventloop.Relay(n.conn.Stream, server)
	case errors.Is(err, errNotAllowed):
		n.refuse(notAllowed, layer4.CauseRefused, err)
	case errors.Is(err, syscall.ECONNREFUSED):
		n.refuse(connectionRefused, layer4.CauseUpstreamUnavailable, err)
	case errors.Is(err, syscall.ENETUNREACH):
		n.refuse(networkUnreachable, layer4.CauseUpstreamUnavailable, err)
	default:
		n.refuse(hostUnreachable, layer4.CauseUpstreamUnavailable, err)
	}
}

func (n *negotiation) dial(host, address string) (*eventloop.Stream, error) {
	if !n.rules.allows(host) && !n.rules.allowed.HasRanges() { // nothing that it resolves to could change that
		return nil, fmt.Errorf("%w: %s is not in allow_hosts", errNotAllowed, host)
	}
	var dialer dial.Dialer
	dialer.Timeout, dialer.Resolve = dialTimeout, n.names.Resolver("")
	dialer.Permit = func(to netip.AddrPort) error { return n.permit(host, to.Addr()) }
	server, err := dialer.Dial(n.conn, "tcp", address).Await(n.co)
	if err != nil {
		return nil, err
	}
	// The machine may have gained the address while the dial waited. No byte has passed yet.
	if err := n.permit(host, server.RemoteAddr().Addr()); err != nil {
		server.Reset(layer4.CauseRefused, err)
		return nil, err
	}
	return server, nil
}

func (n *negotiation) permit(host string, ip netip.Addr) error {
	return n.rules.check(host, ip, ownaddr.Is)
}

func (n *negotiation) refuse(code byte, cause eventloop.Cause, why error) {
	n.reply(code, netip.AddrPortFrom(netip.IPv4Unspecified(), 0))
	n.conn.CloseWith(cause, why)
}

func (n *negotiation) reply(code byte, bound netip.AddrPort) {
	kind := byte(ipv6Address)
	if bound.Addr().Is4() {
		kind = ipv4Address
	}
	n.conn.Write(binary.BigEndian.AppendUint16(append([]byte{version, code, 0, kind}, bound.Addr().AsSlice()...), bound.Port()))
}
