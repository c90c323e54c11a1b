//go:build linux

package wrapper_test

import (
	"fmt"
	"strings"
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
	harness.ExpectError(t, validate("@a wireguard\nroute @a {\n"+throttle+"}"), "route 1 throttles clients", "such as proxy")
	harness.Must(t, validate("@a wireguard\nroute @a {\n"+throttle+"echo\n}"))
	harness.Must(t, validate("@a wireguard\nroute @a {\nsubroute {\nroute {\n"+throttle+"}\necho\n}\n}"))
}
