//go:build linux

package fetch_test

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

// gate is a lookup at the service, and an echo for those that it admits.
func (s *webService) gate(options ...string) string {
	return httpDirective("lookup", s.URL+"/?ip={l4.conn.remote_ip}", options...) + "reverse_echo"
}

// A fickleService gives whatever answer the test last set.
type fickleService struct {
	*webService
	handler atomic.Value
}

func startFickleService(t *testing.T) *fickleService {
	s := new(fickleService)
	s.set(respondWith(200, ""))
	s.webService = startWebService(t, func(w http.ResponseWriter, r *http.Request) { s.handler.Load().(http.HandlerFunc)(w, r) })
	return s
}

func (s *fickleService) set(handler http.HandlerFunc) { s.handler.Store(handler) }

func respondJSON(status int, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		respondWith(status, body)(w, r)
	}
}

func admitted(server *harness.Server) bool { return server.Visit("ab", "ba") == nil }

func expectAdmitted(t *testing.T, server *harness.Server) {
	t.Helper()
	harness.Must(t, server.Visit("ab", "ba"))
}

func expectTurnedAway(t *testing.T, server *harness.Server) {
	t.Helper()
	conn, err := server.Connect()
	if errors.Is(err, syscall.ECONNRESET) { // which may overtake the connect
		return
	}
	harness.Must(t, err)
	client := harness.Wrap(t, conn)
	client.Write([]byte("ab"))
	client.ExpectClosed()
}

var lookupFailures = map[string]http.HandlerFunc{
	"500":          respondWith(500, "{}"),
	"429":          respondWith(429, ""),
	"redirect":     func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, "/elsewhere", http.StatusFound) },
	"babble":       respondRaw("200 OK\r\n\r\n"),
	"cut":          respondRaw("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n{}"),
	"broken JSON":  respondJSON(200, `{"a": 1`),
	"two objects":  respondJSON(200, `{}{}`),
	"empty JSON":   respondJSON(200, ""),
	"not a record": respondJSON(200, "false"),
	"too large":    respondWith(200, "{}"+strings.Repeat(" ", 64<<10-1)),
	"endless": func(w http.ResponseWriter, _ *http.Request) {
		for err := error(nil); err == nil; {
			_, err = w.Write(make([]byte, 64<<10))
		}
	},
}

func TestLookupKeepsWhatTheClientSendsMeanwhile(t *testing.T) {
	t.Parallel()
	harness.EachTransport(t, func(t *testing.T, transport harness.Transport) {
		service := startWebService(t, nil)
		client := transport.Serve(t, service.gate("timeout 1m")+" lines").Dial()
		client.Send("early\n")
		request := service.next()
		client.Send("late")
		client.HalfClose()
		client.ExpectSilence(50 * time.Millisecond)
		request.answer(200, "")
		client.Expect("ylrae\netal")
		client.ExpectEOF()
	})
}

// A TLS client that closes with the server's session tickets unread is reset by its own kernel.
func TestLookupPassesOnTheMessageOfAClientThatHasWrittenAndLeft(t *testing.T) {
	t.Parallel()
	harness.EachTransport(t, func(t *testing.T, transport harness.Transport) {
		service, upstream := startWebService(t, nil), harness.Listen(t, nil)
		server := transport.Serve(t, httpDirective("lookup", service.URL, "timeout 1m")+"proxy "+upstream.Addr)
		client, request := server.Dial(), service.next()
		client.Send("last words")
		client.HalfClose()
		client.Reset()
		server.Get("/ioloop/connections") // a turn of every loop
		request.answer(200, "")
		upstream.Accept().Expect("last words")
	})
}

func TestLookupFailureResetsTheClientAndShowsInStatusUntilARequestSucceeds(t *testing.T) {
	t.Parallel()
	service := startFickleService(t)
	server := harness.Serve(t, service.gate("timeout 1m"))
	service.set(service.hold)
	client := server.Dial()
	service.next().answer(503, "")
	client.ExpectReset()
	harness.ExpectLines(t, server.Operate("status"), "^Lookup .*: its requests fail: .*503", "^"+service.Listener.Addr().String()+" .* FAILING: .*503")

	service.set(respondWith(200, ""))
	expectAdmitted(t, server)
	harness.ExpectLines(t, server.Operate("status"), "all is well$", "^"+service.Listener.Addr().String()+"[ 0-9]+$")
}

func TestLookupAdmitsOnlyOnAGoodAnswer(t *testing.T) {
	t.Parallel()
	service := startFickleService(t)
	server := harness.Serve(t, service.gate("timeout 1m"))
	for _, admission := range []http.HandlerFunc{
		respondWith(200, "yes"), respondJSON(204, ""), respondJSON(201, "{}"+strings.Repeat(" ", 64<<10-2)),
	} {
		service.set(admission)
		expectAdmitted(t, server)
	}
	for _, status := range []int{401, 403, 404} {
		service.set(respondJSON(status, "no"))
		expectTurnedAway(t, server)
	}
	service.expectRequests(6)
	for name, failure := range lookupFailures {
		if service.set(failure); admitted(server) {
			t.Errorf("%s admitted a client", name)
		}
	}
	server.WaitLog("lookup: a request to", "labelled JSON")

	service.set(service.hold)
	server.Reload(server.Config(service.gate("timeout 100ms")))
	expectTurnedAway(t, server)
	service.Close()
	expectTurnedAway(t, server)
}

func TestLookupFieldsBecomePlaceholders(t *testing.T) {
	t.Parallel()
	first := startWebService(t, respondWith(200, "\uFEFF"+`{"text": "{l4.conn.id}", "id": 12345678901234567890, "on": true,
		"none": null, "db": {"host.name": "h", "ports": [1, 2]}, "both": "first"}`))
	second, mirror := startWebService(t, respondJSON(200, `{"both": "second"}`)), startWebService(t, respondWithTarget)
	var query string
	for field := range strings.FieldsSeq("text id on none db db.host.name db.ports.1 db.ports.2 both") {
		query += "&={l4.lookup." + field + "}"
	}
	server := harness.Serve(t, fmt.Sprintf("lookup %s\nlookup %s\nfetch %s/?%s", first.URL, second.URL, mirror.URL, query))
	server.Dial().Expect(fetchFrame(200, "/?&=%7Bl4.conn.id%7D&=12345678901234567890&=true&=&=&=h&=2&=&=second"))
}

func TestLookupOfACrowdIsOneRequestThatOutlastsItsFirstClient(t *testing.T) {
	t.Parallel()
	service, address := startWebService(t, nil), harness.FreeAddr(t)
	caddy := harness.Start(t, harness.Appf("loops 4\n%s {\n%s\n}", address, service.gate("timeout 2m")))
	first := harness.Dial(t, address)
	request := service.next()
	crowd := make([]*harness.Conn, 2000)
	for i := range crowd {
		crowd[i] = harness.Dial(t, address)
		crowd[i].Send("ab")
	}
	expectMetricLine(t, caddy, `caddy_ioloop_lookups_total{result="shared",service=%q} 2000`, service.Listener.Addr())

	descriptors := caddy.Descriptors()
	first.Reset()
	harness.Eventually(t, "the first client to be let go", func() bool { return caddy.Descriptors() < descriptors })
	request.answer(200, "")
	for _, client := range crowd {
		client.Expect("ba")
	}
	service.expectRequests(1)
}

func TestLookupIsCancelledWhenItsLastClientLeaves(t *testing.T) {
	t.Parallel()
	service := startWebService(t, nil)
	server := harness.Serve(t, service.gate("timeout 1h"))
	clients := []*harness.Conn{server.Dial(), server.Dial(), server.Dial()}
	request := service.next()
	for _, client := range clients {
		client.Reset() // one that had sent something would wait, to have it delivered
	}
	request.expectCancelled()

	service.handOut(respondWith(200, ""))
	expectAdmitted(t, server)
}

// handOut answers the requests that are held, and those to come.
func (s *webService) handOut(handler http.HandlerFunc) {
	go func() {
		for {
			select {
			case request := <-s.held:
				request.reply <- handler
			case <-s.t.Context().Done():
				return
			}
		}
	}()
}

func TestLookupThatIsSlowDelaysNoOtherConnection(t *testing.T) {
	t.Parallel()
	service, address := startWebService(t, nil), harness.FreeAddr(t)
	harness.Start(t, harness.Appf("loops 1\n%s {\n%sreverse_echo\n}", address,
		httpDirective("lookup", service.URL, "header X-Id {l4.conn.id}", "timeout 1h")))
	harness.Dial(t, address)
	service.next()

	other := harness.Dial(t, address)
	service.next().answer(200, "")
	harness.Must(t, harness.Exchange(other, "ab", "ba"))
}

func TestLookupQueueIsBounded(t *testing.T) {
	const active, queued = 1024, 10_000
	service, server := startWebService(t, nil), harness.Serve(t, "echo")
	server.Reload(harness.Appf("loops 1\n%s udp/%[1]s {\nidle_timeout 1h\n%sreverse_echo\n}",
		server.Addr, httpDirective("lookup", service.URL+"/{l4.conn.id}", "timeout 1h")))
	// A TCP client counts as two descriptors while it waits, so with those alone the process would need 25,000.
	const sessions, batch = 5000, 200
	for i := 1; i <= sessions; i++ {
		if harness.DialUDP(t, server.Addr).Send("ab"); i%batch == 0 { // so that the kernel drops none
			server.WaitMetric(float64(i), "connections_open")
		}
	}
	for range active + queued - sessions {
		client := server.Dial()
		t.Cleanup(func() { harness.Reset(client) }) // a close would keep its port from other tests for a minute
	}
	expectTurnedAway(t, server)

	expectMetricLine(t, server.Caddy, `caddy_ioloop_fetch_errors_total{handler="lookup",reason="overloaded",service=%q} 1`, service.Listener.Addr())
	harness.Eventually(t, "the active requests", func() bool { return len(service.held) >= active })
	service.expectRequests(active)
}

func TestLookupCachesAdmissionsAndRefusalsButNoFailure(t *testing.T) {
	t.Parallel()
	service := startFickleService(t)
	server := harness.Serve(t, service.gate("timeout 1m", "cache 1h"))
	for _, failure := range lookupFailures {
		service.set(failure)
		expectTurnedAway(t, server)
	}
	service.set(respondWith(200, ""))
	expectAdmitted(t, server)
	service.set(respondWith(403, ""))
	expectAdmitted(t, server)

	server.Reload(server.Config(service.gate("timeout 1m", "cache 2h")))
	expectTurnedAway(t, server)
	service.set(respondWith(200, ""))
	expectTurnedAway(t, server)
}

func TestLookupKeepsItsCacheOverAReloadThatLeavesItAlone(t *testing.T) {
	t.Parallel()
	service := startFickleService(t)
	gate := service.gate("timeout 1m", "cache 1h")
	server := harness.Serve(t, gate)
	expectAdmitted(t, server)

	server.Reload(server.Config("idle_timeout 1h\n" + gate))
	harness.ExpectError(t, server.TryReload(server.Config(gate+"\nreverse_echo")), "comes after")
	expectAdmitted(t, server)
	service.expectRequests(1)

	server.Reload(server.Config(service.gate("timeout 1m", "cache 1h", "header X-New 1")))
	expectAdmitted(t, server)
	server.Reload(server.Config(gate))
	expectAdmitted(t, server)
	service.expectRequests(3)
	expectMetricLine(t, server.Caddy, `caddy_ioloop_lookups_total{result="hit",service=%q} 1`, service.Listener.Addr())
	expectMetricLine(t, server.Caddy, `caddy_ioloop_lookup_cache_entries{service=%q} 1`, service.Listener.Addr())
}

func TestLookupServesAStaleAnswerOnlyWhileTheServiceFails(t *testing.T) {
	t.Parallel()
	service := startFickleService(t)
	server := harness.Serve(t, service.gate("timeout 1m", "cache 1ns", "stale_if_error 1h"))
	expectAdmitted(t, server)
	for _, failure := range lookupFailures {
		service.set(failure)
		expectAdmitted(t, server)
	}

	for _, refusal := range []http.HandlerFunc{
		respondWith(403, strings.Repeat("a long page ", 10_000)), respondRaw("HTTP/1.1 403 Forbidden\r\nContent-Length: 9\r\n\r\n"),
	} {
		service.set(respondWith(200, ""))
		expectAdmitted(t, server)
		service.set(refusal)
		expectTurnedAway(t, server)
		service.set(respondWith(500, ""))
		expectTurnedAway(t, server)
	}
}

func TestLookupAnswersExpire(t *testing.T) {
	t.Parallel()
	for _, stale := range []string{"off", "100ms"} {
		service := startFickleService(t)
		server := harness.Serve(t, service.gate("timeout 1m", "cache 100ms", "stale_if_error "+stale))
		expectAdmitted(t, server)
		service.set(respondWith(500, ""))
		harness.Eventually(t, "the admission to expire", func() bool { return !admitted(server) })
	}
}
