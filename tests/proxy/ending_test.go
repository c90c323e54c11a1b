package proxy_test

import (
	"crypto/tls"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

// Python's clients leave like this: with the session tickets unread, so their close is a reset.
func TestAMessageFromATLSClientThatLeftAbruptlyOutlastsASlowDial(t *testing.T) {
	t.Parallel()
	mute, ca := harness.Listen(t, nil), harness.NewCA(t)
	upstream := harness.ListenOn(t, harness.FreeAddr(t), ca.Server(), nil)
	server := harness.TLS.Serve(t, proxyWith(upstreamWith(mute.Addr, "tls_timeout 4s"),
		upstreamWith(upstream.Addr, "tls_trust_pool file "+ca.File), "lb_policy first"))
	client := server.Dial()
	client.Send("fire and forget")
	mute.Accept()
	client.Reset()

	received := upstream.Accept()
	received.Expect("fire and forget")
	received.ExpectReset()
}

func TestTheLogSaysThatATLSUpstreamEndedWithoutCloseNotify(t *testing.T) {
	t.Parallel()
	ca := harness.NewCA(t)
	upstream := harness.ListenOn(t, harness.FreeAddr(t), ca.Server(), nil)
	server := harness.Serve(t, "log\n"+proxyWith(upstreamWith(upstream.Addr, "tls_trust_pool file "+ca.File)))
	client, dying := server.Dial(), upstream.Accept()
	dying.Send("half a repl")
	harness.Must(t, harness.CloseWrite(dying.Conn.(*tls.Conn).NetConn()))
	client.Expect("half a repl")
	client.ExpectEOF()
	client.Close()
	server.WaitLog("ioloop.log.access", `"cause":"done"`, "without close_notify")
}
