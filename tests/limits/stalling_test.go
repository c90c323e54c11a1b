package limits_test

import (
	"io"
	"testing"

	"github.com/caddy-ioloop/ioloop/internal/firstbytes"
	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func TestDribblingPutsOffNoHandshakesTimeout(t *testing.T) {
	t.Parallel()
	// Each start announces more bytes than Eventually has the patience to send.
	for handler, start := range map[string]string{
		"proxy_protocol {\ntimeout 300ms\n}":                                      harness.BinaryProxyHeader[:14] + "\x10\x00",
		harness.TLSWithFiles(harness.NewCA(t).Issue(), "handshake_timeout 300ms"): firstbytes.Padded(firstbytes.Hello("localhost"), 8000)[:100],
	} {
		server := harness.Serve(t, "log\n"+handler+"\necho")
		client := server.Dial()
		io.WriteString(client, start)
		harness.Eventually(t, "the dribbler to be closed", func() bool {
			_, err := io.WriteString(client, "\x00")
			return err != nil
		})
		server.WaitLog(`"cause":"handshake_timeout"`)
	}
}

func TestAStallingCrowdKeepsNobodyOut(t *testing.T) {
	t.Parallel()
	harness.EachBareTransport(t, func(t *testing.T, transport harness.Transport) {
		ca := harness.NewCA(t)
		server := transport.Serve(t, harness.Patient+"@header proxy_protocol\nroute @header {\nproxy_protocol {\ntimeout 10m\n}\n}\n"+
			"@tls tls\nroute @tls {\n"+harness.TLSWithFiles(ca.Issue(), "handshake_timeout 10m")+"\necho\n}")
		hello := firstbytes.Hello("localhost")
		for _, said := range []string{"", harness.BinaryProxyHeader[:20], hello[:20], hello} {
			for range 50 { // in a row, so that every loop has each kind
				server.Dial().Send(said)
			}
		}
		client := server.Dial()
		client.Send(harness.BinaryProxyHeader)
		harness.Must(t, harness.Exchange(client.StartTLS(ca.Client("localhost")), "hello", "hello"))
	})
}
