package tls

import (
	"context"
	"crypto/tls"
	"net"
	"net/netip"
	"reflect"
	"sync/atomic"

	"github.com/caddy-ioloop/ioloop/eventloop"
)

// An attempt is what one handshake's goroutine shares with the loop, through its context.
type attempt struct {
	handler       *Handler       // keeps alive what weakClone points to
	routeProtocol string         // the ALPN protocol that the route matched
	forwarded     *forwardedConn // the addresses that another proxy gave

	serverName atomic.Pointer[string] // for the log, if the handshake fails
}

type attemptKey struct{}

func attemptOf(hello *tls.ClientHelloInfo) *attempt {
	return hello.Context().Value(attemptKey{}).(*attempt)
}

type forwardedConn struct {
	net.Conn
	remote, local netip.AddrPort
}

func (c forwardedConn) RemoteAddr() net.Addr { return eventloop.NetAddr(c.remote) }
func (c forwardedConn) LocalAddr() net.Addr  { return eventloop.NetAddr(c.local) }

// useClientAddrs has policies and certificates chosen by the client's addresses, and not by a load balancer's.
func (a *attempt) useClientAddrs(hello *tls.ClientHelloInfo) {
	if a.forwarded != nil {
		hello.Conn = forwardedConn{hello.Conn, a.forwarded.remote, a.forwarded.local}
	}
}

// detach lets a search for a certificate outlast its handshake. Otherwise each
// client's timeout would cancel an on-demand order, and a slow CA would never complete one.
func (s *shared) detach(get getCertificate) getCertificate {
	return func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		lookup, cancel := context.WithCancel(context.WithoutCancel(hello.Context()))
		done := make(chan struct{})
		defer close(done)
		stop := context.AfterFunc(hello.Context(), func() {
			select {
			case s.detachedLookups <- struct{}{}:
				<-done
				<-s.detachedLookups
			default:
			}
			cancel()
		})
		defer stop()
		return get(withContext(lookup, hello))
	}
}

// withContext returns a copy of hello with another context. crypto/tls has no way to set one, and Caddy's
// tls.context modules cause a data race in Caddy. If the field is gone, orders end with their handshakes again.
func withContext(ctx context.Context, hello *tls.ClientHelloInfo) *tls.ClientHelloInfo {
	changed := *hello
	if field := reflect.ValueOf(&changed).Elem().FieldByName("ctx"); field.IsValid() && field.Type() == reflect.TypeFor[context.Context]() {
		*(*context.Context)(field.Addr().UnsafePointer()) = ctx
	}
	return &changed
}
