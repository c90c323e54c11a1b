package layer4test

import (
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/layer4"
)

// DialUDP loads routes as [NewServer] does, but for UDP, and returns a socket on loopback whose
// datagrams they get. Those that they pass on come back.
func DialUDP(t testing.TB, routes string) net.Conn {
	t.Helper()
	s := newServer(t, routes, layer4.Datagrams)
	address := onLoop(s, s.loops[0], func(co *eventloop.Coroutine) (netip.AddrPort, error) {
		socket, err := eventloop.ListenDatagrams(co.Loop(), "udp", "127.0.0.1:0", func(flow *eventloop.Flow) {
			o := new(sessionOrigin)
			o.session = layer4.Host{}.MakeSession(flow, s.clients.Add(1), o)
			s.router.HandleSession(&o.session)
		})
		if err != nil {
			return netip.AddrPort{}, err
		}
		return socket.Addr(), nil
	})
	conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(address))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(patience)) // it fails only after Close
	return conn
}

// A sessionOrigin is the host's side of a session.
type sessionOrigin struct {
	noLimits
	session layer4.Session
}

func (o *sessionOrigin) Socket() layer4.Socket                       { return o.session.Flow }
func (o *sessionOrigin) Unrouted()                                   { o.session.SetReceiver(o) }
func (*sessionOrigin) OnDatagram(s *layer4.Session, datagram []byte) { s.Send(datagram) }

func (o *sessionOrigin) AsSession() *layer4.Session { return &o.session }
