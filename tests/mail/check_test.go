//go:build linux

package mail_test

import (
	"crypto/tls"
	"strings"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func TestACheckAsksForTLSAsAClientWouldAndSaysGoodbyeInsideIt(t *testing.T) {
	t.Parallel()
	ca, upstream := harness.NewCA(t), harness.Listen(t, nil)
	proxy := proxyTo("starttls smtp\ntls_trust_pool file "+ca.File, upstream.Addr)
	server := harness.Serve(t, strings.Replace(proxy, "lb_policy first", "health_protocol smtp\nhealth_timeout 1m", 1))
	check := upstream.Accept()
	if !smtp.agree(check) {
		t.Fatal("the check did not ask for TLS")
	}
	harness.Wrap(t, tls.Server(check, ca.Server())).Expect("QUIT\r\n")
	server.WaitMetric(1, "upstream_healthy")
}
