package tls

import (
	"context"
	"crypto/tls"
	"net"
	"net/netip"
	"sync/atomic"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddytls"

	"github.com/caddy-ioloop/ioloop/eventloop"
)

// An attempt is what one handshake's goroutine shares with the loop, through its context.
type attempt struct {
	handler       *Handler       // keeps alive what weakClone points to
	routeProtocol string         // the ALPN protocol that the route matched
	forwarded     *forwardedConn // the addresses that another proxy gave

	serverName atomic.Pointer[string] // for the log, if the handshake fails
	lookup     context.Context        // for Caddy's search for a certificate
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

// detachedLookups bounds the goroutines that still wait for a certificate after their handshake has ended.
var detachedLookups = make(chan struct{}, 1024)

// detach lets a search for a certificate outlast its handshake. Otherwise each
// client's timeout would cancel an on-demand order, and a slow CA would never complete one.
func detach(get getCertificate) getCertificate {
	return func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		lookup, cancel := context.WithCancel(context.WithoutCancel(hello.Context()))
		done := make(chan struct{})
		defer close(done)
		stop := context.AfterFunc(hello.Context(), func() {
			select {
			case detachedLookups <- struct{}{}:
				<-done
				<-detachedLookups
			default:
			}
			cancel()
		})
		defer stop()
		attemptOf(hello).lookup = lookup
		return get(hello)
	}
}

func init() { caddy.RegisterModule(lookupContext{}) }

// lookupContext is the only way to give Caddy another context than the handshake's.
type lookupContext struct{}

// CaddyModule implements caddy.Module.
func (lookupContext) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "tls.context.ioloop", New: func() caddy.Module { return new(lookupContext) }}
}

// HandshakeContext implements caddytls.HandshakeContext.
func (lookupContext) HandshakeContext(hello *tls.ClientHelloInfo) (context.Context, error) {
	if a, ok := hello.Context().Value(attemptKey{}).(*attempt); ok && a.lookup != nil {
		return a.lookup, nil
	}
	return hello.Context(), nil
}

var _ caddytls.HandshakeContext = lookupContext{}
