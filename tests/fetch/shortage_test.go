package fetch_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func TestIdleHTTPConnectionsMakeRoomForClientsAtTheDescriptorLimit(t *testing.T) {
	t.Parallel()
	const reserve, budget, idle, clients = 32, 64, 18, 52
	service := startWebService(t, nil)
	fetcher, echo := harness.FreeAddr(t), harness.FreeAddr(t)
	caddy := harness.Start(t, harness.Appf("%s {\nfetch %s\n}\n%s {\necho\n}", fetcher, service.URL, echo))
	caddy.LimitDescriptors(caddy.Descriptors() + reserve + budget)
	var askers []*harness.Conn
	var requests []*heldRequest
	for range idle {
		askers, requests = append(askers, harness.Dial(t, fetcher)), append(requests, service.next())
	}
	for _, request := range requests {
		request.answer(http.StatusOK, "")
	}
	for _, asker := range askers {
		asker.Expect(fetchFrame(http.StatusOK, ""))
		asker.Close()
	}
	caddy.ExpectIdle()
	if open := service.open.Load(); open != idle {
		t.Fatalf("%d of %d connections were kept while nobody was waiting", open, idle)
	}

	began := time.Now()
	for range clients {
		harness.Must(t, harness.Exchange(harness.Dial(t, echo), "hi", "hi"))
	}
	if waited := time.Since(began); waited > 20*time.Second {
		t.Errorf("the clients waited %v, as if for the connections to expire", waited)
	}
}

func TestASharedPortsClientsLeaveDescriptorsForTheirOwnRequests(t *testing.T) {
	t.Parallel()
	const reserve, budget, clients = 32, 64, 100
	service := startWebService(t, respondWith(http.StatusOK, ""))
	for name, c := range map[string]struct{ routes, reply string }{
		"fetch": {"fetch " + service.URL + "/{l4.line} {\ntimeout 10s\n}", fetchFrame(http.StatusOK, "")},
		// These also hold Caddy's descriptor for them, which shrinks the budget after they were accepted.
		"lookup": {"matching_timeout 1m\n@l regexp ^l 1\nroute @l {\nlookup " + service.URL + "/{l4.conn.id} {\ntimeout 10s\n}\necho\n}", "line\n"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := harness.Wrapper.Serve(t, c.routes)
			server.LimitDescriptors(server.Descriptors() + reserve + budget)
			var waiting []*harness.Conn
			for range clients {
				waiting = append(waiting, server.Dial())
			}
			server.WaitLog("too many open files")
			server.ExpectIdle()
			for _, client := range waiting {
				client.Send("line\n")
				client.HalfClose()
			}
			for _, client := range waiting {
				client.Expect(c.reply)
			}
		})
	}
}
