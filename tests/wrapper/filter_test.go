//go:build linux

package wrapper_test

import (
	"crypto/tls"
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

const throttle = "throttle {\nread_bytes_per_second 1MB\nread_burst_size 1\nwrite_bytes_per_second 1MB\nwrite_burst_size 1\n}\n"

// A busy machine can only make a transfer slower, so this checks the lower bound.
func TestThrottleHoldsOnAConnectionThatGoesToASite(t *testing.T) {
	t.Parallel()
	site := startSharedTLSSite(t, "route {\nproxy_protocol\n"+throttle+"}\n"+echoForSSH, "respond {http.request.remote.host}{http.request.body}")
	body, began := strings.Repeat("0123456789", 15_000), time.Now()
	site.expect(harness.ProxyHeaderFrom("192.0.2.1"), body, "192.0.2.1"+body)
	if took := time.Since(began); took < 250*time.Millisecond {
		t.Errorf("150 kB each way took only %v", took)
	}
	site.WaitMetric(0, "connections")
}

// The first answer is small enough for a connection's buffers, so the site could have written all of it before the signal.
func TestExitLetsASiteFinishAThrottledAnswer(t *testing.T) {
	t.Parallel()
	for _, size := range []int{50_000, 200_000} {
		routes, body := fmt.Sprintf("route {\nthrottle {\nwrite_bytes_per_second %d\nwrite_burst_size 1\n}\n}", 3*size), strings.Repeat("x", size)
		site := &sharedSite{t: t, addr: harness.FreeAddr(t)}
		site.Caddy = harness.Start(t, harness.WithGlobalOptions("ioloop {\ngrace_period 0\n}", site.config(routes, "respond "+body)))
		client := harness.Dial(t, site.addr)
		client.Send("S" + restOfSearch)
		client.Expect("HTTP/")
		site.Signal(syscall.SIGTERM)
		expectPage(t, client, body)
		site.Wait()
	}
}

func TestThrottledSiteClientThatResetsIsLoggedAsDoneOnlyAfterItsFIN(t *testing.T) {
	t.Parallel()
	site := startSharedTLSSite(t, "route {\nthrottle {\nwrite_bytes_per_second 1GB\n}\n}", "respond ok")
	for _, sendsFIN := range []bool{true, false} {
		socket := harness.Dial(t, site.addr)
		client := tls.Client(socket, site.tls)
		harness.Must(t, harness.Exchange(client, "GET / HTTP/1.1\r\nHost: site.test\r\n\r\n", "HTTP/1.1 200"))
		cause := "reset"
		if sendsFIN {
			harness.Must(t, harness.CloseWrite(socket))
			cause = "done"
		}
		socket.Reset() // as the kernel does when the site's close_notify finds the socket closed
		site.WaitMetric(1, "closes_total", fmt.Sprintf("cause=%q", cause))
	}
}

func TestTeeCopiesAllOfAConnectionThatGoesToASiteOnAUnixSocket(t *testing.T) {
	t.Parallel()
	address, mirror := harness.UnixAddr(t), harness.Listen(t, nil)
	harness.Start(t, fmt.Sprintf("{\nservers {\nlistener_wrappers {\nioloop {\ntee {\nproxy %s\n}\n}\n}\n}\n}\nhttp:// {\nbind %s\nrespond ok\n}\n", mirror.Addr, address))
	client := harness.Dial(t, address)
	client.Send("S" + restOfSearch)
	expectPage(t, client, "ok")
	mirror.Accept().Expect("S" + restOfSearch)
}

func TestPacketWrapperRefusesAThrottleWhoseClientsCanReachTheSites(t *testing.T) {
	t.Parallel()
	validate := func(routes string) error {
		return harness.Validate(t, "{\nservers :8443 {\npacket_conn_wrappers {\nioloop {\n"+routes+"\n}\n}\n}\n}\na.test:8443 {\n}\n")
	}
	harness.ExpectError(t, validate("@a wireguard\nroute @a {\n"+throttle+"}"), "route a throttles clients", "such as proxy")
	harness.Must(t, validate("@a wireguard\nroute @a {\n"+throttle+"echo\n}"))
	harness.Must(t, validate("@a wireguard\nroute @a {\nsubroute {\nroute {\n"+throttle+"}\necho\n}\n}"))
}
