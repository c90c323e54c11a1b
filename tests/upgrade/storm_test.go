//go:build linux

package upgrade_test

import (
	"encoding/binary"
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"testing"

	"github.com/quic-go/quic-go"
	"github.com/quic-go/quic-go/http3"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

// serveEndlessDownload runs an HTTP/3 site whose one page counts upwards for ever.
func serveEndlessDownload(t *testing.T, ca *harness.CA) (address string) {
	socket := harness.ListenUDP(t, "")
	site := &http3.Server{TLSConfig: http3.ConfigureTLSConfig(ca.Server("site.test")), Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		for n := uint64(0); binary.Write(w, binary.BigEndian, n) == nil; {
			n++
		}
	})}
	go site.Serve(socket.UDPConn)
	t.Cleanup(func() { site.Close() })
	return socket.Addr
}

// startDownload returns a visit that reads and checks the next part.
func startDownload(t *testing.T, ca *harness.CA, address string) func() error {
	transport := &http3.Transport{TLSClientConfig: ca.Client("site.test"), QUICConfig: &quic.Config{
		HandshakeIdleTimeout: harness.Patience, MaxIdleTimeout: harness.Patience, InitialStreamReceiveWindow: 32 << 10, MaxStreamReceiveWindow: 32 << 10,
	}}
	t.Cleanup(func() { transport.Close() })
	response, err := (&http.Client{Transport: transport}).Get("https://" + address)
	harness.Must(t, err)
	t.Cleanup(func() { response.Body.Close() })
	var next uint64
	return func() error {
		part := make([]uint64, 1024)
		if err := binary.Read(response.Body, binary.BigEndian, part); err != nil {
			return fmt.Errorf("the download: %w", err)
		}
		for _, n := range part {
			if n != next {
				return fmt.Errorf("the download has %d in place of %d", n, next)
			}
			next++
		}
		return nil
	}
}

// startCall returns a visit that sends one datagram, never twice. Its answer must show the same upstream and source port as the first.
func startCall(t *testing.T, address string) func() error {
	client := harness.DialUDP(t, address)
	path, sent := client.Ask("0"), 0
	path = strings.TrimSuffix(path, " 0")
	return func() error {
		sent++
		if _, err := fmt.Fprint(client.UDPConn, sent); err != nil {
			return err
		}
		answer, _, err := client.Within(harness.Patience)
		if want := fmt.Sprint(path, " ", sent); answer != want {
			return fmt.Errorf("the call got %q, with the error %v; want %q", answer, err, want) //nolint:errorlint // it may be nil
		}
		return nil
	}
}

func TestThreeUpgradesUnderAStormLoseNothingAndAFailoverThenCutsTheFirstProcessesConnections(t *testing.T) {
	t.Parallel()
	ca, plain, secure, calls, downloads := harness.NewCA(t), harness.FreeAddr(t), harness.FreeAddr(t), harness.FreeAddr(t), harness.FreeAddr(t)
	cert, primary, standby, health := ca.Issue("site.test"), harness.Listen(t, harness.Echo), harness.Listen(t, harness.Greet("standby")), harness.Listen(t, harness.Echo)
	var phones []string
	for _, name := range []string{"a", "b"} {
		phones = append(phones, harness.AnswerUDP(t, "", func(datagram string, from netip.AddrPort) string {
			return fmt.Sprint(name, " ", from, " ", datagram)
		}).Addr)
	}
	option, dir := rollingLog(t)
	caddy := harness.StartUpgradable(t, harness.WithGlobalOptions(option, harness.Appf(`
		loops 4
		grace_period 0
		pool db {
			upstream %[1]s {
				health_port %[2]s
			}
			upstream %[3]s {
				backup
			}
			health_interval 50ms
			close_if_unhealthy
		}
		%[4]s {
			log
			%[5]s
			proxy pool db
		}
		%[6]s {
			log
			%[5]s
			tls %[7]s %[8]s
			proxy pool db
		}
		udp/%[9]s {
			log
			proxy %[10]s
		}
		udp/%[11]s {
			log
			@site quic sni site.test
			route @site {
				proxy %[12]s %[13]s
			}
		}`, primary.Addr, harness.Port(health.Addr), standby.Addr, plain, padding, secure, cert.CertFile, cert.KeyFile,
		calls, strings.Join(phones, " "), downloads, serveEndlessDownload(t, ca), serveEndlessDownload(t, ca))), nil)

	const callers = 8
	config := ca.Client("site.test")
	storms := []*harness.Storm{
		harness.StartStorm(t, 2, func() error { return harness.Visit(plain, nil, "a", "a") }),
		harness.StartStorm(t, 2, func() error { return harness.Visit(secure, config, "a", "a") }),
		harness.StartStorm(t, 1, startDownload(t, ca, downloads)),
	}
	for range callers {
		storms = append(storms, harness.StartStorm(t, 1, startCall(t, calls)))
	}
	var lasting []*harness.Conn
	for range 3 {
		lasting = append(lasting, harness.Dial(t, plain), harness.DialTLS(t, secure, config))
		expectEchoes(lasting...)
		storms[0].Await(300) // so that each process rolls the log
		caddy.Upgrade(storms)
	}
	for _, storm := range storms {
		storm.Await(50)
	}
	clients := storms[0].Stop() + storms[1].Stop() + len(lasting) + callers + 1
	for _, storm := range storms[2:] {
		storm.Stop()
	}
	expectEchoes(lasting...)
	caddy.WaitMetric(float64(clients), "connections_total")

	health.Close()
	for _, conn := range lasting {
		conn.ExpectReset()
	}
	harness.Dial(t, plain).Expect("standby")
	caddy.Stop()
	if entries, files := readRolledLog(t, dir); entries["ioloop.log.access"] != clients+1 || files < 4 {
		t.Errorf("%d files have %v, want %d entries in at least 4", files, entries, clients+1)
	}
}
