package fetch_test

import (
	"net/http"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func TestASharedPortsClientsLeaveDescriptorsForTheirOwnFetches(t *testing.T) {
	t.Parallel()
	const reserve, budget, clients = 32, 64, 100
	service := startWebService(t, respondWith(http.StatusOK, "ok"))
	server := harness.Wrapper.Serve(t, "fetch "+service.URL+"/{l4.line} {\ntimeout 10s\n}")
	server.LimitDescriptors(server.Descriptors() + reserve + budget)
	var waiting []*harness.Conn
	for range clients {
		waiting = append(waiting, server.Dial())
	}
	server.WaitLog("too many open files")
	for _, client := range waiting {
		client.Send("line\n")
		client.HalfClose()
	}
	for _, client := range waiting {
		client.Expect(fetchFrame(http.StatusOK, "ok"))
	}
}
