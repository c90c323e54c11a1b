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
