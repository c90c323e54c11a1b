//go:build linux

package udp_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os/exec"
	"testing"
	"time"

	"github.com/quic-go/quic-go"
	"github.com/quic-go/quic-go/http3"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func TestOldProcessAnswersAnUnfinishedHTTP3RequestAndTakesNoNewClient(t *testing.T) {
	t.Parallel()
	for name, options := range map[string]string{
		"plain":   "",
		"wrapped": "servers {\npacket_conn_wrappers {\nioloop {\n@wg wireguard\nroute @wg {\necho\n}\n}\n}\n}",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			upgradeDuringHTTP3Request(t, options, false)
		})
		t.Run(name+" on an inherited socket", func(t *testing.T) {
			t.Parallel()
			upgradeDuringHTTP3Request(t, options, true)
		})
	}
}

func upgradeDuringHTTP3Request(t *testing.T, options string, inherited bool) {
	ca, address, backend := harness.NewCA(t), harness.FreeAddr(t), harness.Listen(t, nil)
	cert, echo := ca.Issue("site.test"), harness.FreeAddr(t)
	options += "\nioloop {\n" + echo + " {\necho\n}\n}"
	bind := "bind 127.0.0.1"
	var prepare func(*exec.Cmd)
	if inherited {
		bind, prepare = "bind fd/3 {\nprotocols h1 h2\n}\nbind fdgram/4 {\nprotocols h3\n}", harness.PassSockets(t, address)
	}
	caddy := harness.StartUpgradable(t, fmt.Sprintf("{\nauto_https disable_redirects\n%s\n}\nhttps://site.test:%s {\n%s\ntls %s %s\nreverse_proxy /slow %s\n}",
		options, harness.Port(address), bind, cert.CertFile, cert.KeyFile, backend.Addr), prepare)
	dial := func() *http.Client {
		config := ca.Client("site.test")
		config.NextProtos = []string{http3.NextProtoH3}
		ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
		defer cancel()
		conn, err := newClientPort(t).Dial(ctx, net.UDPAddrFromAddrPort(addrPort(address)), config, patientQUIC(quic.Version1))
		harness.Must(t, err)
		return &http.Client{Transport: new(http3.Transport).NewClientConn(conn), Timeout: harness.Patience}
	}
	answered := make(chan string, 1)
	go func(client *http.Client) {
		response, err := client.Get("https://site.test/slow")
		if err != nil {
			answered <- err.Error()
			return
		}
		defer response.Body.Close()
		body, _ := io.ReadAll(response.Body)
		answered <- string(body)
	}(dial())
	answering := backend.Accept()
	if inherited { // the old process must close that socket, and so needs another reason to stay
		harness.Must(t, harness.Exchange(harness.Dial(t, echo), "a", "a"))
	}

	caddy.Upgrade(nil)
	for range 16 { // the kernel would give the old socket half of them
		response, err := dial().Get("https://site.test")
		harness.Must(t, err)
		response.Body.Close()
	}
	if inherited {
		return
	}
	answering.Send("HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\nlate")
	if got := harness.Receive(t, "the answer", answered); got != "late" {
		t.Errorf("the request that was under way got %q", got)
	}
}

func TestUpgradeDeliversAReplyThatIsOnItsWay(t *testing.T) {
	t.Parallel()
	address, upstream := harness.FreeAddr(t), harness.ListenUDP(t, "")
	caddy := harness.StartUpgradable(t, harness.Appf("udp/%s {\nproxy %s\n}", address, upstream.LocalAddr()), nil)
	client := harness.DialUDP(t, address)
	client.Send("first")
	oldSession := upstream.Expect("first")

	upgrade := caddy.Command("ioloop", "upgrade")
	harness.Must(t, upgrade.Start())
	harness.Eventually(t, "the new process to take over", func() bool {
		client.Send("again") // so that the old session's wait is a fresh one
		return len(caddy.Logs("took over from the old process")) > 0
	})
	time.Sleep(300 * time.Millisecond) // a slow upstream
	upstream.SendTo(oldSession, "late")
	client.Expect("late")
	harness.Must(t, upgrade.Wait())
}
