//go:build linux

package mail_test

import (
	"crypto/tls"
	"strings"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

// mailServer greets, and then says its letter.
func mailServer(t *testing.T, letter string) string {
	return harness.Listen(t, harness.Greet(smtp.greeting+letter)).Addr
}

// stopHalfway leaves one client after the greeting, one within its request for TLS, and one after the answer to that.
// Each function takes its client the rest of the way, to a server's letter.
func stopHalfway(t *testing.T, address string, config *tls.Config) (clients []func(letter string)) {
	for _, sent := range []int{0, len(smtp.request) - 4, len(smtp.request)} {
		conn := harness.Dial(t, address)
		conn.Expect(smtp.greeted)
		conn.Send(smtp.request[:sent])
		clients = append(clients, func(letter string) {
			conn.Send(smtp.request[sent:])
			conn.Expect(smtp.agreed)
			secure := conn.StartTLS(config)
			secure.Expect(letter)
			harness.Must(t, harness.Exchange(secure, "command", "command"))
			secure.Close()
		})
	}
	return clients
}

func TestClientsThatHaveYetToShakeHandsGoOnThroughADrainAReloadAndAnUpgrade(t *testing.T) {
	t.Parallel()
	address, a, b := harness.FreeAddr(t), mailServer(t, "a"), mailServer(t, "b")
	handler := strings.Replace(smtp.handler, "}", "timeout 5m\n}", 1)
	config := harness.WithGlobalOptions("local_certs",
		harness.Appf("%s {\n%s}", address, route(handler, "tls {\nautomate mail.test\n}", proxyTo("", a, b))))
	caddy := harness.StartUpgradable(t, config, nil)
	caddy.WaitLog("certificate obtained successfully")
	trust := caddy.InternalClient("mail.test")
	harness.Eventually(t, "the certificate", func() bool {
		conn := tls.Client(smtp.ask(harness.Dial(t, address)), trust)
		defer conn.Close()
		return conn.Handshake() == nil
	})
	across := func(letter string, change func()) {
		clients := stopHalfway(t, address, trust)
		change()
		for _, resume := range clients {
			resume(letter)
		}
	}

	across("b", func() { caddy.Operate("drain", a, "--wait") })
	across("b", func() { caddy.Reload(strings.Replace(config, "5m", "6m", 1)) })
	var old int
	across("b", func() { old = caddy.Upgrade(nil) })
	caddy.AwaitRetired(old)
	across("a", func() { caddy.Operate("ready", a) })
}

func TestADrainWaitsForAClientWhoseUpstreamHasYetToGreet(t *testing.T) {
	t.Parallel()
	ca, upstream := harness.NewCA(t), harness.Listen(t, nil)
	server := harness.Serve(t, route(smtp.handler, harness.TLSWithFiles(ca.Issue(), ""), proxyTo("", upstream.Addr)))
	client := smtp.ask(server.Dial()).StartTLS(ca.Client("localhost"))
	slow := upstream.Accept()
	_, err := server.Run("ioloop", "drain", upstream.Addr, "--wait", "--timeout", "1ms")
	harness.ExpectError(t, err, "still has 1 connection")
	slow.Send(smtp.greeting + "a")
	client.Expect("a")
}

func TestWithNoDescriptorsLeftEachClientThatIsGreetedReachesItsServer(t *testing.T) {
	t.Parallel()
	const reserve, budget, clients = 32, 32, 60
	ca := harness.NewCA(t)
	handler := strings.Replace(smtp.handler, "}", "timeout 5m\n}", 1)
	server := harness.Serve(t, route(handler, harness.TLSWithFiles(ca.Issue(), ""), proxyTo("", mailServer(t, "a"))))
	before := server.Descriptors()
	server.LimitDescriptors(before + reserve + budget)
	var waiting []*harness.Conn
	for range clients {
		waiting = append(waiting, server.Dial())
	}
	server.WaitLog("too many open files")
	results := make(chan error, clients)
	for _, client := range waiting {
		go func() {
			defer client.Close()
			err := harness.Exchange(client, smtp.request, smtp.greeted+smtp.agreed)
			if err == nil {
				err = harness.Exchange(tls.Client(client, ca.Client("localhost")), "command", "acommand")
			}
			results <- err
		}()
	}
	for range clients {
		harness.Must(t, harness.Receive(t, "a client to finish", results))
	}
	harness.Eventually(t, "the descriptors to be closed", func() bool { return server.Descriptors() <= before })
}

func TestTLSThatEndedBeforeTheRequestIsNotTakenForTheClientsAnswerToIt(t *testing.T) {
	t.Parallel()
	ca, p := harness.NewCA(t), protocols["postgres"]
	upstream := harness.Listen(t, p.afterRequest(ca.Server("db.test")))
	server := harness.Serve(t, route(harness.TLSWithFiles(ca.Issue(), ""), p.handler, proxyTo("", upstream.Addr)))
	tunnel := p.ask(server.Dial().StartTLS(ca.Client("localhost")))
	harness.Must(t, harness.Exchange(tls.Client(tunnel, ca.Client("db.test")), "query", "query"))
}
