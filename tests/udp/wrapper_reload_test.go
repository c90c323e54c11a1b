//go:build linux

package udp_test

import (
	"net"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"github.com/quic-go/quic-go/http3"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func waitUntilFree(t *testing.T, address string) {
	t.Helper()
	harness.Eventually(t, "the UDP port's release", func() bool {
		socket, err := net.ListenPacket("udp", address)
		return err == nil && socket.Close() == nil
	})
}

func wireGuardTo(upstream *harness.UDPUpstream) string {
	return packetWrapper(routeTo("wireguard", "wireguard", upstream.Addr))
}

func TestPacketWrappersSessionsOutliveReloadsAndNewOnesGetTheNewRoutes(t *testing.T) {
	t.Parallel()
	site := newSite(t).start(wireGuardTo(tellSource(t, "old")))
	peer := harness.DialUDP(t, site.addr)
	before := peer.Ask(initiation)
	for _, name := range []string{"second", "third"} {
		site.Reload(site.config(wireGuardTo(harness.EchoUDP(t, "", name))))
		expectEqual(t, "the old session's upstream and source", peer.Ask(initiation), before)
		expectEqual(t, "a new session's answer", harness.DialUDP(t, site.addr).Ask(initiation), name+initiation)
		site.visit()
	}
	site.Stop()
	if waits := site.Logs("waiting for open connections"); len(waits) > 0 {
		t.Errorf("the exit waited for sessions: %v", waits)
	}
}

func TestAddingThePacketWrapperToRunningHTTP3IsRefusedWithAdviceThatWorks(t *testing.T) {
	t.Parallel()
	site := newSite(t).start("")
	wrapped := site.config(packetWrapper(echoForWireGuard))
	harness.ExpectError(t, site.TryReload(wrapped), "udp/"+site.addr, "only when it opens it", "restart Caddy", "protocols h1 h2")
	site.visit()

	site.Reload(site.config("protocols h1 h2"))
	waitUntilFree(t, site.addr)
	site.Reload(wrapped)
	site.tunnel()
	site.visit()
}

func TestPacketWrapperCanBeRemovedAndPutBack(t *testing.T) {
	t.Parallel()
	closeAll := packetWrapper(echoForWireGuard + "route {\nclose\n}")
	site := newSite(t).start(closeAll)
	for range 2 {
		site.tunnel()
		site.Reload(harness.WithGlobalOptions("ioloop", site.config("")))
		site.WaitMetric(0, "sessions_open")
		site.visit()
		site.Reload(site.config(closeAll))
	}
	site.tunnel()
	site.Reload(site.config("protocols h1 h2"))
	waitUntilFree(t, site.addr)
}

func TestPacketWrapperOfAFailedConfigNeverServes(t *testing.T) {
	t.Parallel()
	site, taken := newSite(t).start(packetWrapper(echoForWireGuard)), harness.Listen(t, harness.Echo)
	peer, other := site.tunnel(), *site
	other.addr = harness.FreeAddr(t)
	// A server's addresses are opened in order, so the last fails when the others have been wrapped.
	failing := func(s *wrappedSite, options string) string {
		adapted, err := harness.Adapt(t, s.config(options))
		harness.Must(t, err)
		return strings.Replace(adapted, `"`+s.addr+`"`, `"`+s.addr+`","`+taken.Addr+`"`, 1)
	}
	for _, config := range []string{failing(site, packetWrapper("close")), failing(site, ""), failing(&other, packetWrapper("echo"))} {
		harness.ExpectError(t, site.TryReload(config), "address already in use")
		expectEqual(t, "the echo in the old session", peer.Ask("still here"), "still here")
		site.tunnel()
		site.visit()
	}
	waitUntilFree(t, other.addr)
}

func TestHTTP3ThatOutlastsItsConfigOnAServersPortIsLogged(t *testing.T) {
	t.Parallel()
	site, slow := newSite(t), harness.Listen(t, nil)
	site.Caddy = harness.Start(t, strings.Replace(site.config(""), "respond", "reverse_proxy /slow "+slow.Addr+"\nrespond /", 1))
	transport := &http3.Transport{TLSClientConfig: site.ca.Client(siteName), QUICConfig: patientQUIC()}
	defer transport.Close()
	request, _ := http.NewRequest(http.MethodGet, "https://"+site.addr+"/slow", nil)
	request.Host = siteName
	go transport.RoundTrip(request)
	held := slow.Accept()
	defer held.Close()

	site.Reload(harness.WithGlobalOptions("ioloop {\nudp/"+site.addr+" {\necho\n}\n}", site.config("protocols h1 h2")))
	site.WaitLog("the last config's HTTP/3", "udp/"+site.addr)
}

func TestShutdownDelayKeepsThePacketWrapperServing(t *testing.T) {
	t.Parallel()
	site := newSite(t)
	site.Caddy = harness.Start(t, harness.WithGlobalOptions("shutdown_delay 1h", site.config(packetWrapper(echoForWireGuard))))
	peer := site.tunnel()
	site.Signal(syscall.SIGTERM)
	site.WaitLog("shutdown scheduled")
	site.visit()
	expectEqual(t, "the echo in the old session", peer.Ask("still here"), "still here")
}
