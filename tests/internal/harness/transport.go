//go:build linux

package harness

import (
	"crypto/tls"
	"fmt"
	"net"
	"testing"
)

// Transport is a way for a client to reach a server block.
type Transport string

// The transports, which are also the names of the subtests of [EachTransport].
const (
	TCP     Transport = "tcp"
	TLS     Transport = "tls" // A first route terminates it.
	Unix    Transport = "unix"
	Wrapper Transport = "wrapper" // The port is shared with an HTTP site, which answers "caddy".
)

// EachTransport runs a test over every transport, in parallel subtests.
func EachTransport(t *testing.T, test func(t *testing.T, transport Transport)) {
	each(t, test, TCP, TLS, Unix, Wrapper)
}

// EachBareTransport is [EachTransport] for a server that deals with TLS itself.
func EachBareTransport(t *testing.T, test func(t *testing.T, transport Transport)) {
	each(t, test, TCP, Unix, Wrapper)
}

func each(t *testing.T, test func(t *testing.T, transport Transport), transports ...Transport) {
	for _, transport := range transports {
		t.Run(string(transport), func(t *testing.T) {
			t.Parallel()
			test(t, transport)
		})
	}
}

// Server is a caddy process with one server block.
type Server struct {
	*Caddy
	// Addr is where it listens, as Caddy spells it.
	Addr string

	transport Transport
	cert      Cert
	client    *tls.Config
}

// Serve starts caddy with a plain TCP server that has the content given, such as "proxy " + upstream.Addr.
func Serve(t testing.TB, content string) *Server {
	t.Helper()
	return TCP.Serve(t, content)
}

// Serve starts caddy with a server that has the content given and is reached by this transport.
func (transport Transport) Serve(t testing.TB, content string) *Server {
	t.Helper()
	s := &Server{Addr: FreeAddr(t), transport: transport}
	if transport == Unix {
		s.Addr = UnixAddr(t)
	}
	if transport == TLS {
		ca := NewCA(t)
		s.cert, s.client = ca.Issue(), ca.Client("localhost")
	}
	s.Caddy = Start(t, s.Config(content))
	return s
}

// Config returns the whole Caddyfile for this server with other content, to give to [Caddy.Reload].
func (s *Server) Config(content string) string {
	switch s.transport {
	case Wrapper:
		return fmt.Sprintf(wrapperConfig, s.Addr, content, Port(s.Addr))
	case TLS:
		return Appf("%s {\nroute {\ntls %s %s\n}\n%s\n}", s.Addr, s.cert.CertFile, s.cert.KeyFile, content)
	default:
		return Appf("%s {\n%s\n}", s.Addr, content)
	}
}

const wrapperConfig = `{
	servers %s {
		listener_wrappers {
			ioloop {
				%s
			}
		}
	}
}
http://:%s {
	bind 127.0.0.1
	respond caddy
}
`

// Dial connects a client.
func (s *Server) Dial() *Conn {
	s.t.Helper()
	return DialTLS(s.t, s.Addr, s.client)
}

// DialEcho connects to an echo server, sends a PROXY header unless that is empty, and expects to be served.
func (s *Server) DialEcho(header string) *Conn {
	s.t.Helper()
	client := s.Dial()
	Must(s.t, Exchange(client, header+"hi", "hi"))
	return client
}

// Connect is [Server.Dial] for a connection that may fail. The caller closes it.
func (s *Server) Connect() (net.Conn, error) {
	return Connect(s.Addr, s.client)
}

// Visit connects, makes one [Exchange] and closes. It suits a [Storm].
func (s *Server) Visit(request, want string) error {
	return Visit(s.Addr, s.client, request, want)
}
