package proxy_test

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"

	"github.com/pires/go-proxyproto"
	"github.com/pires/go-proxyproto/tlvparse"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

// afterPROXYHeader is an upstream's handler that reads a header, then starts TLS unless config is nil, then calls handle.
func afterPROXYHeader(config *tls.Config, handle func(conn net.Conn, announced string)) func(net.Conn) {
	return func(conn net.Conn) {
		input := bufio.NewReader(conn)
		header, err := proxyproto.Read(input)
		if err != nil {
			return
		}
		announced := fmt.Sprintf("v%d %v %v", header.Version, header.SourceAddr, header.DestinationAddr)
		extras, _ := header.TLVs()
		for _, extra := range extras {
			if ssl, err := tlvparse.SSL(extra); err == nil {
				version, _ := ssl.SSLVersion()
				name, _ := ssl.ClientCN()
				extra.Value = []byte(version + "/" + name)
			}
			announced += fmt.Sprintf(" %d=%s", extra.Type, extra.Value)
		}
		if conn = (readAheadConn{conn, input}); config != nil {
			conn = tls.Server(conn, config)
		}
		handle(conn, announced)
	}
}

type readAheadConn struct {
	net.Conn
	input io.Reader
}

func (c readAheadConn) Read(p []byte) (int, error) { return c.input.Read(p) }

func greetWithAnnounced(conn net.Conn, announced string) { harness.Greet(announced + "\n")(conn) }

func TestProxyAnnouncesASilentClientAndPassesItsFINBehindTheHeader(t *testing.T) {
	t.Parallel()
	harness.EachTransport(t, func(t *testing.T, transport harness.Transport) {
		ca := harness.NewCA(t)
		for version, config := range map[string]*tls.Config{"v1": ca.Server(), "v2": nil} {
			upstream, options := harness.Listen(t, afterPROXYHeader(config, greetWithAnnounced)), ""
			if config != nil {
				options = "tls_trust_pool file " + ca.File
			}
			client := transport.Serve(t, proxyWith(upstreamWith(upstream.Addr, options), "proxy_protocol "+version)).Dial()

			want := fmt.Sprint(version, " ", client.LocalAddr(), " ", client.RemoteAddr())
			if transport == harness.Unix {
				want = version + " <nil> <nil>"
			} else if transport == harness.TLS && version == "v2" {
				want += " 2=localhost 32=TLSv1.3/"
			}
			client.Expect(want + "\n")
			harness.Must(t, harness.Transfer(client, 100_000, 1))
		}
	})
}

func TestProxyAnnouncesAnIPv4ClientOfADualStackSocketAsIPv4(t *testing.T) {
	t.Parallel()
	harness.InOwnNetwork(t, func() {
		port, upstream := harness.FreePort(t), harness.ListenOn(t, harness.UnixAddr(t), nil, harness.Echo)
		harness.Start(t, harness.Appf(":%d {\n%s\n}", port, proxyWith(upstreamWith(upstream.Addr), "proxy_protocol v1")))
		for family, ip := range map[string]string{"TCP4": "127.0.0.1", "TCP6": "::1"} {
			client := harness.Dial(t, net.JoinHostPort(ip, fmt.Sprint(port)))
			client.Expect(fmt.Sprintf("PROXY %s %s %[2]s %s %d\r\n", family, ip, harness.Port(client.LocalAddr().String()), port))
		}
	})
}

func TestProxyPassesOnTheServerNameAndTheAgreedProtocol(t *testing.T) {
	t.Parallel()
	ca := harness.NewCA(t)
	cert, config := ca.Issue("db.test"), ca.Server("db.test.internal")
	config.NextProtos = []string{"http/1.1", "h2"}
	upstream := harness.Listen(t, afterPROXYHeader(config, func(conn net.Conn, announced string) {
		secure := conn.(*tls.Conn)
		secure.Handshake()
		state := secure.ConnectionState()
		fmt.Fprintf(conn, "%q %s %q\n", strings.Fields(announced)[3:], state.ServerName, state.NegotiatedProtocol)
	}))
	server := harness.Serve(t, fmt.Sprintf("tls %s %s {\nconnection_policy {\nalpn h2\n}\n}\n", cert.CertFile, cert.KeyFile)+proxyWith("proxy_protocol v2",
		upstreamWith(upstream.Addr, "tls_trust_pool file "+ca.File, "tls_server_name {l4.tls.server_name}.internal")))

	client := ca.Client("DB.test")
	harness.DialTLS(t, server.Addr, client).Expect(`["2=db.test" "32=TLSv1.3/"] db.test.internal ""` + "\n")
	client.NextProtos = []string{"http/1.1", "h2"}
	harness.DialTLS(t, server.Addr, client).Expect(`["2=db.test" "1=h2" "32=TLSv1.3/"] db.test.internal "h2"` + "\n")
}

// describeTLS is an upstream's handler that says how it was reached.
func describeTLS(conn net.Conn) {
	secure := conn.(*tls.Conn)
	if secure.Handshake() != nil {
		return
	}
	state, who := secure.ConnectionState(), "anonymous"
	if len(state.PeerCertificates) > 0 {
		who = state.PeerCertificates[0].DNSNames[0]
	}
	fmt.Fprintf(conn, "%s %v resumed=%v\n", who, state.CurveID, state.DidResume)
}

func TestProxyShowsItsCertificateOffersItsCurvesAndResumesSessions(t *testing.T) {
	t.Parallel()
	ca := harness.NewCA(t)
	cert, config := ca.Issue("proxy.test"), ca.Server()
	config.ClientAuth = tls.RequireAndVerifyClientCert
	upstream := harness.ListenOn(t, harness.FreeAddr(t), config, describeTLS)
	server := harness.Serve(t, proxyWith(upstreamWith(upstream.Addr,
		"tls_trust_pool file {\npem_file "+ca.File+"\n}", "tls_client_auth "+cert.CertFile+" "+cert.KeyFile, "tls_curves secp384r1", "tls_renegotiation never")))
	server.Dial().Expect("proxy.test CurveP384 resumed=false\n")
	server.Dial().Expect("proxy.test CurveP384 resumed=true\n")
}

func TestProxyShowsACertificateThatCaddyManages(t *testing.T) {
	t.Parallel()
	address, config := harness.FreeAddr(t), harness.NewCA(t).Server()
	config.ClientAuth, config.ClientCAs = tls.RequireAnyClientCert, nil
	upstream := harness.ListenOn(t, harness.FreeAddr(t), config, describeTLS)
	harness.Start(t, harness.WithGlobalOptions("local_certs", harness.Appf("%s {\n%s\n}", address,
		proxyWith(upstreamWith(upstream.Addr, "tls_insecure_skip_verify", "tls_client_auth proxy.internal")))))
	harness.Eventually(t, "the certificate to be issued and shown", func() bool { return harness.Visit(address, nil, "", "proxy.internal ") == nil })
}

func TestProxySendsNothingToAnUpstreamThatItCannotVerify(t *testing.T) {
	t.Parallel()
	ca := harness.NewCA(t)
	trust := "tls_trust_pool file " + ca.File
	impostor := harness.ListenOn(t, harness.FreeAddr(t), ca.Server("other.test"), func(conn net.Conn) {
		if got, _ := io.ReadAll(conn); len(got) > 0 {
			t.Errorf("the impostor got %q", got)
		}
	})
	for options, why := range map[string]string{trust: "cannot validate certificate", "tls_server_name other.test": "unknown authority"} {
		genuine := harness.ListenOn(t, harness.UnixAddr(t), ca.Server("db.test"), harness.Echo)
		server := harness.Serve(t, proxyWith("lb_policy first", upstreamWith(impostor.Addr, options), upstreamWith(genuine.Addr, trust, "tls_server_name db.test")))
		harness.Must(t, server.Visit("secret", "secret"))
		server.WaitLog("upstream "+impostor.Addr+" is failing", why)
	}
}

func TestProxyMovesOnAtTLSTimeout(t *testing.T) {
	t.Parallel()
	mute := harness.Listen(t, nil)
	server := harness.Serve(t, proxyWith("lb_policy first", "dial_timeout 10m",
		upstreamWith(mute.Addr, "tls_timeout 100ms"), upstreamWith(harness.Listen(t, harness.Echo).Addr)))
	harness.Must(t, server.Visit("hello", "hello"))
	server.WaitLog("is failing", "not finished after 100ms")
}

func TestAClientsBadServerNameIsNotHeldAgainstTheUpstream(t *testing.T) {
	t.Parallel()
	ca := harness.NewCA(t)
	upstream := harness.ListenOn(t, harness.FreeAddr(t), ca.Server("db.test"), harness.Echo)
	server := harness.TLS.Serve(t, proxyWith(upstreamWith(upstream.Addr, "tls_trust_pool file "+ca.File, "tls_server_name {l4.tls.server_name}")))
	expectNoUpstream(t, server, "not localhost")
	expectUpstreamMetric(t, server.Caddy, "healthy", upstream.Addr, "1")
}

func TestProxyConnectsFromTheLocalAddrOfTheUpstreamsFamily(t *testing.T) {
	t.Parallel()
	upstream := harness.Listen(t, nil)
	harness.Serve(t, proxyWith(upstreamWith("localhost:"+harness.Port(upstream.Addr), "local_addr ::1 127.0.0.7 127.0.0.8", "resolver_preference ipv4_only"))).Dial()
	if from := upstream.Accept().RemoteAddr().String(); !strings.HasPrefix(from, "127.0.0.7:") {
		t.Errorf("the connection came from %s", from)
	}
}

func TestProxyToTheClientsServerNameKeepsToAllowHostsAndLeavesNoLabel(t *testing.T) {
	t.Parallel()
	ca := harness.NewCA(t)
	upstream := harness.ListenOn(t, harness.FreeAddr(t), ca.Server(), harness.Echo)
	route := func(allowed string) string {
		return "@tls tls\nroute @tls {\nproxy {l4.tls.server_name}:" + harness.Port(upstream.Addr) + " {\nallow_hosts " + allowed + "\n}\n}"
	}
	server := harness.Serve(t, route("*.localhost"))
	if harness.Visit(server.Addr, ca.Client("localhost"), "hello", "hello") == nil || upstream.Accepted() > 0 {
		t.Fatal("a host that is not allowed was dialled")
	}
	server.WaitLog("no upstream: refused", "localhost is not in allow_hosts")

	server.Reload(server.Config(route("*.localhost localhost")))
	harness.Must(t, harness.Visit(server.Addr, ca.Client("LocalHost"), "hello", "hello"))
	if strings.Contains(server.Get("/metrics"), `upstream="localhost`) {
		t.Error("a client's server name became a label")
	}
}

func TestProxyDialsOnlyAHostAndPortFromALookup(t *testing.T) {
	t.Parallel()
	tcp, unix := harness.Listen(t, harness.Echo), harness.ListenOn(t, harness.UnixAddr(t), nil, harness.Echo)
	directory := harness.Listen(t, nil)
	server := harness.Serve(t, "lookup http://"+directory.Addr+"/ {\ntimeout 1m\n}\nproxy {l4.lookup.to}")
	sendTo := func(address string) *harness.Conn {
		client, asked, body := server.Dial(), directory.Accept(), fmt.Sprintf(`{"to": %q}`, address)
		asked.Receive(1)
		fmt.Fprintf(asked, "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s", len(body), body)
		return client
	}
	harness.Must(t, harness.Exchange(sendTo(tcp.Addr), "hello", "hello"))

	port := harness.Port(tcp.Addr)
	for _, address := range []string{unix.Addr, unix.Addr + ":1", "tcp/" + tcp.Addr, ":" + port, "127.0.0.1", tcp.Addr + "-" + port, "{env.HOME}:" + port, ""} {
		sendTo(address).ExpectClosed()
	}
	if tcp.Accepted() != 1 || unix.Accepted() != 0 {
		t.Errorf("the upstreams got %d and %d connections", tcp.Accepted(), unix.Accepted())
	}
}

func TestProxyNeverDialsTheSocketThatAClientCameInOn(t *testing.T) {
	t.Parallel()
	harness.EachTransport(t, func(t *testing.T, transport harness.Transport) {
		server := transport.Serve(t, "close")
		spellings := server.Addr
		if port := harness.Port(server.Addr); transport != harness.Unix {
			spellings += " 0.0.0.0:" + port + " tcp4/localhost:" + port + " [::ffff:127.0.0.1]:" + port
		}
		server.Reload(server.Config("proxy " + spellings + " {\nlb_try_duration 1h\n}"))
		expectNoUpstream(t, server, "refused", "the socket that the connection came in on")
		expectUpstreamMetric(t, server.Caddy, "dial_duration_seconds_count", server.Addr, "0")
	})
}

func TestProxyKnowsItsWildcardSocketByAnyLocalAddress(t *testing.T) {
	t.Parallel()
	harness.InOwnNetwork(t, func() {
		port := fmt.Sprint(":", harness.FreePort(t))
		caddy := harness.Start(t, harness.Appf("%s {\nproxy 127.0.0.2%[1]s [::1]%[1]s\n}", port))
		harness.Dial(t, "127.0.0.1"+port).ExpectClosed()
		expectUpstreamMetric(t, caddy, "dial_duration_seconds_count", "127.0.0.2"+port, "0")
		expectUpstreamMetric(t, caddy, "dial_duration_seconds_count", "[::1]"+port, "0")
	})
}

// Each address would otherwise send the client on to the other, until descriptors ran out.
func TestProxyNeverPassesAClientBetweenItsOwnServersAddresses(t *testing.T) {
	t.Parallel()
	one := harness.FreeAddr(t)
	other := "127.0.0.2:" + harness.Port(one)
	caddy := harness.Start(t, harness.Appf("%s %s {\nproxy %[1]s %[2]s\n}", one, other))
	caddy.LimitDescriptors(100)
	harness.Dial(t, one).ExpectClosed()
	expectUpstreamMetric(t, caddy, "dial_duration_seconds_count", other, "0")
}

func TestProxyMayDialItsOwnPortOnAnotherAddress(t *testing.T) {
	t.Parallel()
	server := harness.Serve(t, "proxy 127.0.0.2:{l4.conn.local_port}")
	harness.ListenOn(t, "127.0.0.2:"+harness.Port(server.Addr), nil, harness.Echo)
	harness.Must(t, server.Visit("hello", "hello"))
}
