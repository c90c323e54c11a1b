//go:build linux

package udp_test

import (
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/quic-go/quic-go"
	"github.com/quic-go/quic-go/http3"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

const pageRepeats = 20000

// serveHTTP3 runs a site that answers with its name many times, and has a certificate for no other.
func serveHTTP3(t *testing.T, ca *harness.CA, name string, retry bool) (address string) {
	socket := harness.ListenUDP(t, "")
	transport := &quic.Transport{Conn: socket.UDPConn, VerifySourceAddress: func(net.Addr) bool { return retry }}
	listener, err := transport.ListenEarly(http3.ConfigureTLSConfig(ca.Server(name)), patientQUIC())
	harness.Must(t, err)
	server := &http3.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		io.WriteString(w, strings.Repeat(name, pageRepeats))
	})}
	go server.ServeListener(listener)
	t.Cleanup(func() { transport.Close() })
	return socket.Addr
}

func patientQUIC(versions ...quic.Version) *quic.Config {
	return &quic.Config{Versions: versions, HandshakeIdleTimeout: harness.Patience, MaxIdleTimeout: harness.Patience}
}

// serveSitesByName runs two sites, each on three upstreams. Those of the second demand a Retry.
func serveSitesByName(t *testing.T, ca *harness.CA, first, second string) (address string) {
	routes := harness.Patient
	for _, name := range []string{first, second} {
		retry := name == second
		routes += routeTo(name, "quic sni "+name, serveHTTP3(t, ca, name, retry), serveHTTP3(t, ca, name, retry), serveHTTP3(t, ca, name, retry))
	}
	_, address = harness.ServeUDP(t, "%s", routes)
	return address
}

// dialHTTP3 offers only a post-quantum key, so its hello spans packets. The result fetches the site's page.
func dialHTTP3(t *testing.T, from *quic.Transport, address string, config *tls.Config, version quic.Version) (fetch func()) {
	t.Helper()
	config.NextProtos, config.CurvePreferences = []string{http3.NextProtoH3}, []tls.CurveID{tls.X25519MLKEM768}
	conn, err := from.Dial(t.Context(), net.UDPAddrFromAddrPort(addrPort(address)), config, patientQUIC(version))
	harness.Must(t, err)
	client := &http.Client{Transport: new(http3.Transport).NewClientConn(conn), Timeout: harness.Patience}
	return func() {
		t.Helper()
		response, err := client.Get("https://" + config.ServerName)
		harness.Must(t, err)
		defer response.Body.Close()
		page, err := io.ReadAll(response.Body)
		harness.Must(t, err)
		expectEqual(t, "whether the page is whole", string(page) == strings.Repeat(config.ServerName, pageRepeats), true)
	}
}

func newClientPort(t *testing.T) *quic.Transport {
	transport := &quic.Transport{Conn: harness.ListenUDP(t, "").UDPConn}
	t.Cleanup(func() { transport.Close() })
	return transport
}

func TestHTTP3IsRoutedByNameFromOnePort(t *testing.T) {
	t.Parallel()
	ca := harness.NewCA(t)
	address, port := serveSitesByName(t, ca, "a.test", "b.test"), newClientPort(t)
	var fetches []func()
	for _, version := range []quic.Version{quic.Version1, quic.Version2} {
		for _, name := range []string{"a.test", "b.test"} {
			fetches = append(fetches, dialHTTP3(t, port, address, ca.Client(name), version))
			for _, fetch := range fetches {
				fetch()
			}
		}
	}
}

// startNAT relays one client to an address. The result gives that client a new port, and closes the old one.
func startNAT(t *testing.T, to string) (address string, rebind func()) {
	inside := harness.ListenUDP(t, "")
	var outside atomic.Pointer[harness.UDP]
	var client atomic.Pointer[netip.AddrPort]
	pump := func(from *harness.UDP, pass func([]byte, netip.AddrPort)) {
		for buffer := make([]byte, 2048); ; {
			n, sender, err := from.ReadFromUDPAddrPort(buffer)
			if err != nil {
				return
			}
			pass(buffer[:n], sender)
		}
	}
	rebind = func() {
		port := harness.DialUDP(t, to)
		go pump(port, func(datagram []byte, _ netip.AddrPort) { inside.WriteToUDPAddrPort(datagram, *client.Load()) })
		if old := outside.Swap(port); old != nil {
			old.Close()
		}
	}
	rebind()
	go pump(inside, func(datagram []byte, sender netip.AddrPort) {
		client.Store(&sender)
		outside.Load().Write(datagram)
	})
	return inside.Addr, rebind
}

func TestHTTP3SurvivesANATsChangeOfPort(t *testing.T) {
	t.Parallel()
	ca := harness.NewCA(t)
	address, rebind := startNAT(t, serveSitesByName(t, ca, "a.test", "b.test"))
	fetch := dialHTTP3(t, newClientPort(t), address, ca.Client("a.test"), quic.Version1)
	for range 2 { // quic-go's server tries only a few paths at a time
		fetch()
		rebind()
	}
	fetch()
}
