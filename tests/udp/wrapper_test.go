//go:build linux

package udp_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/quic-go/quic-go"
	"github.com/quic-go/quic-go/http3"
	"github.com/quic-go/quic-go/qlog"
	"github.com/quic-go/quic-go/qlogwriter"

	"github.com/caddy-ioloop/ioloop/internal/firstbytes"
	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

const (
	siteName = "site.test"

	echoForWireGuard = "@wireguard wireguard\nroute @wireguard {\necho\n}\n"
	// closeAllButTheSite would close the site's own connections, if their later datagrams met it.
	closeAllButTheSite = "@other not quic sni site.test\nroute @other {\nclose\n}\n"
)

var initiation = firstbytes.WireGuard(1, 148)

// A wrappedSite is an HTTPS site whose page is the one that dialHTTP3 expects.
type wrappedSite struct {
	*harness.Caddy
	t    *testing.T
	addr string
	ca   *harness.CA
	cert harness.Cert
}

func newSite(t *testing.T) *wrappedSite {
	ca := harness.NewCA(t)
	return &wrappedSite{t: t, addr: harness.FreeAddr(t), ca: ca, cert: ca.Issue(siteName)}
}

func (s *wrappedSite) start(options string) *wrappedSite {
	s.t.Helper()
	s.Caddy = harness.Start(s.t, s.config(options))
	return s
}

// config takes the content of the servers block.
func (s *wrappedSite) config(options string) string {
	host, port, _ := net.SplitHostPort(s.addr)
	return fmt.Sprintf("{\nauto_https disable_redirects\nservers {\n%s\n}\n}\nhttps://%s:%s {\nbind %s\ntls %s %s\nrespond %s\n}\n",
		options, siteName, port, host, s.cert.CertFile, s.cert.KeyFile, strings.Repeat(siteName, pageRepeats))
}

func packetWrapper(routes string) string {
	return "packet_conn_wrappers {\nioloop {\n" + harness.Patient + routes + "\n}\n}\n"
}

func (s *wrappedSite) dial(from *quic.Transport, address string) (fetch func()) {
	s.t.Helper()
	return dialHTTP3(s.t, from, address, s.ca.Client(siteName), quic.Version1)
}

// visit fetches the page on a connection of its own, and closes that.
func (s *wrappedSite) visit() {
	s.t.Helper()
	s.visitWith(s.addr, patientQUIC(), func() bool { return true })
}

// visitWith goes on fetching until it is done.
func (s *wrappedSite) visitWith(address string, config *quic.Config, done func() bool) {
	s.t.Helper()
	transport := &http3.Transport{TLSClientConfig: s.ca.Client(siteName), QUICConfig: config}
	defer transport.Close()
	client := &http.Client{Transport: transport, Timeout: harness.Patience}
	harness.Eventually(s.t, "the visit's end", func() bool {
		request, _ := http.NewRequest(http.MethodPost, "https://"+address, strings.NewReader(strings.Repeat("upload", 2000)))
		request.Host = siteName
		response, err := client.Do(request)
		harness.Must(s.t, err)
		defer response.Body.Close()
		page, err := io.ReadAll(response.Body)
		harness.Must(s.t, err)
		expectEqual(s.t, "the page's size", len(page), len(siteName)*pageRepeats)
		return done()
	})
}

func (s *wrappedSite) tunnel() *harness.UDP {
	s.t.Helper()
	peer := harness.DialUDP(s.t, s.addr)
	expectEqual(s.t, "the echo", peer.Ask(initiation), initiation)
	return peer
}

// routeElsewhere sends a.test to an HTTP/3 server of its own.
func (s *wrappedSite) routeElsewhere() string {
	return routeTo("a", "quic sni a.test", serveHTTP3(s.t, s.ca, "a.test", false))
}

func TestASiteAndARouteEachGetTheirConnectionsFromOnePort(t *testing.T) {
	t.Parallel()
	site := newSite(t)
	site.start(packetWrapper(site.routeElsewhere() + closeAllButTheSite))
	for _, names := range [][]string{{siteName, "a.test"}, {"a.test", siteName}} {
		port := newClientPort(t)
		var fetches []func()
		for _, version := range []quic.Version{quic.Version1, quic.Version2} {
			for _, name := range names {
				fetches = append(fetches, dialHTTP3(t, port, site.addr, site.ca.Client(name), version))
				for _, fetch := range fetches {
					fetch()
				}
			}
		}
	}
}

func TestASitesConnectionOpensNoDoorForTheNextFromItsPort(t *testing.T) {
	t.Parallel()
	site := newSite(t).start(packetWrapper("@a quic sni a.test\nroute @a {\necho\n}\n" + echoForWireGuard))
	for _, first := range [][]string{newQUIC(1).Hello(helloFor("a.test"), 1000), {initiation}} {
		socket := harness.ListenUDP(t, "")
		port := &quic.Transport{Conn: socket.UDPConn}
		site.dial(port, site.addr)()
		before := site.Metric("sessions_open")
		socket.SendTo(addrPort(site.addr), first...)
		site.WaitMetric(before+1, "sessions_open")
		port.Close()
	}
}

func TestASitesConnectionSurvivesANATsChangeOfPort(t *testing.T) {
	t.Parallel()
	for _, names := range [][]string{{siteName}, {"a.test", siteName}, {siteName, "a.test"}} {
		site := newSite(t)
		site.start(packetWrapper(site.routeElsewhere() + closeAllButTheSite))
		address, rebind := startNAT(t, site.addr)
		port := newClientPort(t)
		var fetch func()
		for _, name := range names {
			next := dialHTTP3(t, port, address, site.ca.Client(name), quic.Version1)
			if next(); name == siteName {
				fetch = next
			}
		}
		for range 2 {
			fetch()
			rebind()
		}
		fetch()
	}
}

func TestPacketWrappersLimitsAndLogLeaveTheSitesClientsAlone(t *testing.T) {
	t.Parallel()
	for _, limit := range []string{"max_connections 1", "max_connections_per_ip 1", "max_connection_rate 1/h", "max_connection_rate_per_ip 1/h"} {
		site := newSite(t).start(packetWrapper("log\n" + limit + "\n" + echoForWireGuard + closeAllButTheSite))
		site.visit()
		peer := site.tunnel()
		site.visit()
		expectEqual(t, "the echo in the same session", peer.Ask("not wireguard"), "not wireguard")

		harness.DialUDP(t, site.addr).Send(initiation)
		entry := site.WaitLog("ioloop.log.access")
		expectEqual(t, "the server", entry.Text("server"), "udp/"+site.addr)
		if cause := entry.Text("cause"); cause != "over_limit" && cause != "evicted" || len(site.Logs("ioloop.log.access")) != 1 {
			t.Errorf("with %s the entries are %v, want only one of a WireGuard peer", limit, site.Logs("ioloop.log.access"))
		}
	}
}

func TestASitesIdleConnectionOutlastsTheWrappersIdleTimeout(t *testing.T) {
	t.Parallel()
	site := newSite(t).start(packetWrapper("idle_timeout 300ms\n" + echoForWireGuard + closeAllButTheSite))
	fetch := site.dial(newClientPort(t), site.addr)
	fetch()
	site.tunnel()
	site.WaitMetric(0, "sessions_open")
	fetch()
}

// ecnTrace notes that a client has found its ECN marks counted.
type ecnTrace struct{ capable atomic.Bool }

func (e *ecnTrace) AddProducer() qlogwriter.Recorder { return e }
func (*ecnTrace) SupportsSchemas(string) bool        { return true }
func (*ecnTrace) Close() error                       { return nil }

func (e *ecnTrace) RecordEvent(event qlogwriter.Event) {
	if update, ok := event.(qlog.ECNStateUpdated); ok && update.State == qlog.ECNStateCapable {
		e.capable.Store(true)
	}
}

func TestSitesBehindThePacketWrapperKeepECNAndPacketInfo(t *testing.T) {
	t.Parallel()
	harness.InOwnNetwork(t, func() {
		site := newSite(t)
		site.addr = "[::]:443"
		site.start(packetWrapper(closeAllButTheSite))
		for _, address := range []string{"127.0.0.2:443", "[::1]:443"} {
			trace, config := new(ecnTrace), patientQUIC()
			config.Tracer = func(context.Context, bool, quic.ConnectionID) qlogwriter.Trace { return trace }
			site.visitWith(address, config, trace.capable.Load)
		}
		hearsOnlyThatAddress, _ := startNAT(t, "127.0.0.2:443")
		site.dial(newClientPort(t), hearsOnlyThatAddress)()
	})
}

func TestUnfinishedHellosAreBoundedAndKeepNobodyFromTheSites(t *testing.T) {
	t.Parallel()
	const bound, step = 4096, 64
	site := newSite(t).start(packetWrapper(echoForWireGuard + closeAllButTheSite))
	peer := site.tunnel()
	for n := 0; n < bound+step; n += 16 {
		port := harness.DialUDP(t, site.addr)
		for i := range 16 {
			port.Send((&firstbytes.QUIC{Destination: fmt.Sprintf("%08d", n+i)}).Hello(helloFor(siteName), 20)[0])
		}
		if n%step == 0 {
			peer.Ask("the loop has read them")
		}
	}
	peer.Ask("the loop has read them all")
	site.WaitMetric(bound+1, "sessions_open")
	site.visit()
}

func TestBanCoversTheSitesBehindThePacketWrapper(t *testing.T) {
	t.Parallel()
	site := newSite(t).start(packetWrapper(echoForWireGuard))
	transport := &http3.Transport{TLSClientConfig: site.ca.Client(siteName), QUICConfig: patientQUIC()}
	defer transport.Close()
	head := func(patience time.Duration) error {
		response, err := (&http.Client{Transport: transport, Timeout: patience}).Head("https://" + site.addr)
		if err == nil {
			response.Body.Close()
		}
		return err
	}
	harness.Must(t, head(harness.Patience))
	if output := site.Operate("ban", "127.0.0.1"); strings.Contains(output, "HTTP/3") {
		t.Errorf("ban says %q", output)
	}
	harness.ExpectError(t, head(300*time.Millisecond))
	harness.Eventually(t, "a count of refusals", func() bool { return site.Metric("closes_total", `cause="banned"`) > 0 })
	site.Operate("unban", "127.0.0.1")
	site.visit()

	site.Reload(site.config(""))
	harness.ExpectLines(t, site.Operate("ban", "127.0.0.2"), site.addr+` \(HTTP/3\)`)
}

func TestPacketWrapperBringsHTTP3BackBehindAListenerWrappersRules(t *testing.T) {
	t.Parallel()
	const rule = "@stranger not remote_ip 127.0.0.1\nroute @stranger {\nclose\n}\n"
	const listenerWrapper = "listener_wrappers {\nioloop {\n" + rule + "}\ntls\n}\n"
	site := newSite(t).start(listenerWrapper)
	site.WaitLog("HTTP/3 is off", "packet_conn_wrappers")

	site.Reload(site.config(listenerWrapper + packetWrapper("log\n"+rule)))
	site.visit()
	stranger := harness.ListenUDP(t, "127.0.0.2:0")
	stranger.SendTo(addrPort(site.addr), newQUIC(1).Hello(helloFor(siteName), 1000)...)
	site.WaitLog("ioloop.log.access", "127.0.0.2", `"cause":"refused"`)
	expectEqual(t, "the number of warnings", len(site.Logs("HTTP/3 is off")), 1)
}

func TestPacketWrapperThatCannotWorkIsRefused(t *testing.T) {
	t.Parallel()
	site, wrapper := newSite(t), packetWrapper(echoForWireGuard)
	for config, want := range map[string]string{
		site.config("protocols h1 h2\n" + wrapper):                                                   "add h3 to its protocols",
		"{\nservers {\n" + wrapper + "}\n}\nhttp://a.test:8080 {\nrespond hi\n}\n":                   "a server without TLS has no HTTP/3",
		site.config("packet_conn_wrappers {\nioloop\nioloop\n}"):                                     "alone in packet_conn_wrappers",
		site.config(packetWrapper("idle_timeout off")):                                               "cannot be off for UDP",
		site.config(packetWrapper("fetch http://127.0.0.1:1/")):                                      "cannot take UDP sessions",
		harness.WithGlobalOptions("ioloop {\nudp/"+site.addr+" {\necho\n}\n}", site.config(wrapper)): "also used by Caddy's HTTP/3",
	} {
		harness.ExpectError(t, harness.Validate(t, config), want)
	}
}

func TestARoutesRepliesMayBeOverTheMTUBesideHTTP3(t *testing.T) {
	t.Parallel()
	harness.InOwnNetwork(t, func() {
		ip(t, "link set lo mtu 1500")
		large := initiation + strings.Repeat("x", 3000)
		check := func(listen string, targets ...string) {
			site := newSite(t)
			site.addr = listen
			site.start(packetWrapper(echoForWireGuard))
			for _, target := range targets {
				for range 8 { // each may hash to another socket of the port
					peer := harness.DialUDP(t, target)
					peer.Send(initiation, large, large)
					peer.Expect(initiation, large, large)
				}
			}
		}
		check("[::]:443", "127.0.0.1:443", "127.0.0.2:443", "[::1]:443")
		check("127.0.0.2:444", "127.0.0.2:444")
		ip(t, "addr del ::1/128 dev lo", "addr add fd00::1/128 dev lo nodad")
		check("[::]:445", "127.0.0.2:445", "[fd00::1]:445")
	})
}
