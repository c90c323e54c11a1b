//go:build linux

package fetch_test

import (
	"crypto/tls"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func TestFetchAnswersEveryLineEvenAfterTheClientsFIN(t *testing.T) {
	t.Parallel()
	harness.EachTransport(t, func(t *testing.T, transport harness.Transport) {
		client := transport.Serve(t, startWebService(t, respondWithTarget).fetchLines()).Dial()
		client.Send("one\n\n\r\ntwo\r\nunended")
		client.HalfClose()
		client.Expect("200 4\n/one\n200 4\n/two\n200 8\n/unended\n")
		client.ExpectEOF()
	})
}

func TestFetchRepliesInOrderAndWithinItsPipeline(t *testing.T) {
	t.Parallel()
	service := startWebService(t, nil)
	client := harness.Serve(t, service.fetchLines("pipeline 3")).Dial()
	client.Send("a\nb\nc\nd\n")

	requests := service.nextByPath(3)
	requests["/c"].answer(404, "third")
	requests["/b"].answer(500, "")
	client.ExpectSilence(100 * time.Millisecond)
	service.expectRequests(3)

	requests["/a"].answer(200, "first")
	service.next().answer(200, "fourth")
	client.Expect(fetchFrame(200, "first") + fetchFrame(500, "") + fetchFrame(404, "third") + fetchFrame(200, "fourth"))
}

func TestFetchPostsOneAtATimeAndNeverTwice(t *testing.T) {
	t.Parallel()
	service := startWebService(t, nil)
	client := harness.Serve(t, service.fetchLines("method post")).Dial()
	client.Send("a\nb\nc\n")

	first := service.next()
	client.ExpectSilence(100 * time.Millisecond)
	service.expectRequests(1)
	first.answer(200, first.Method)
	service.next().reply <- respondRaw("")
	last := service.next()
	last.answer(200, last.URL.Path)
	client.Expect(fetchFrame(200, "POST") + fetchFrame(502, "bad upstream") + fetchFrame(200, "/c"))
}

func TestFetchWithoutALineAsksOnceAndCloses(t *testing.T) {
	t.Parallel()
	service := startWebService(t, respondWithTarget)
	client := harness.Serve(t, "fetch "+service.URL+"/motd?ip={l4.conn.remote_ip}").Dial()
	client.Expect(fetchFrame(200, "/motd?ip=127.0.0.1"))
	client.ExpectEOF()
}

func TestFetchFailureCostsOneReply(t *testing.T) {
	t.Parallel()
	service := startWebService(t, func(w http.ResponseWriter, r *http.Request) {
		map[string]http.HandlerFunc{
			"/ok":     respondWith(200, "0123456789"),
			"/large":  respondWith(200, "0123456789a"),
			"/babble": respondRaw("220 ready\r\n"),
			"/cut":    respondRaw("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\npart"),
		}[r.URL.Path](w, r)
	})
	server := harness.Serve(t, service.fetchLines("max_body 10", "max_line 6"))
	client := server.Dial()
	for line, want := range map[string]string{
		"large":                    fetchFrame(502, "body too large"),
		"babble":                   fetchFrame(502, "bad upstream"),
		"cut":                      fetchFrame(502, "bad upstream"),
		"..":                       fetchFrame(400, "bad line"),
		"7 bytes":                  fetchFrame(400, "line too long"),
		strings.Repeat("x", 3<<20): fetchFrame(400, "line too long"),
	} {
		client.Send(line + "\nok\n")
		client.Expect(want + fetchFrame(200, "0123456789"))
	}
	server.WaitLog("fetch: a request to", "does not start with HTTP/1")

	service.Close()
	client.Send("ok\n")
	client.Expect(fetchFrame(502, "bad upstream"))
}

func TestFetchThatTimesOutNeverAnswersALaterLine(t *testing.T) {
	t.Parallel()
	service := startWebService(t, nil)
	client := harness.Serve(t, service.fetchLines("timeout 2s")).Dial()
	client.Send("slow\n")
	slow := service.next()
	client.Expect(fetchFrame(504, "timeout"))
	slow.expectCancelled()

	client.Send("next\n")
	slow.answer(200, "late")
	service.next().answer(200, "in time")
	client.Expect(fetchFrame(200, "in time"))
}

func TestFetchOfBareBodiesResetsAfterTheRepliesBeforeAFailure(t *testing.T) {
	t.Parallel()
	service := startWebService(t, nil)
	server := harness.Serve(t, service.fetchLines("reply body"))
	for _, failure := range []http.HandlerFunc{respondWith(404, "not found"), respondWith(500, ""), respondRaw("babble")} {
		client := server.Dial()
		client.Send("a\nb\nc\n")
		requests := service.nextByPath(3)
		requests["/c"].answer(200, "after")
		requests["/b"].reply <- failure
		requests["/a"].answer(201, "before")
		if got := client.ExpectReset(); got != "before" {
			t.Errorf("got %q before the reset", got)
		}
	}
}

func TestFetchFollowsFiveRedirectsWithinItsOrigin(t *testing.T) {
	t.Parallel()
	elsewhere := startWebService(t, respondWithTarget)
	service := startWebService(t, func(w http.ResponseWriter, r *http.Request) {
		if next, found := strings.CutSuffix(r.URL.Path, "+"); found {
			w.Header().Set("Location", strings.Replace(next, "/away", elsewhere.URL, 1))
			w.WriteHeader(http.StatusFound)
		}
		io.WriteString(w, r.URL.Path)
	})
	client := harness.Serve(t, service.fetchLines()).Dial()
	client.Send("a+++++\na++++++\naway+\n")
	client.Expect(fetchFrame(200, "/a") + fetchFrame(302, "/a+") + fetchFrame(302, "/away+"))
	elsewhere.expectRequests(0)
}

func TestFetchCancelsTheRequestsOfAClientThatIsGone(t *testing.T) {
	t.Parallel()
	service := startWebService(t, nil)
	for _, directive := range []string{service.fetchLines(), service.fetchLines("pipeline 1"), "fetch " + service.URL} {
		server := harness.Serve(t, directive)
		before, client := server.Descriptors(), server.Dial()
		client.Send("a\nunended")
		request := service.next()
		client.Reset()
		request.expectCancelled()
		harness.Eventually(t, "the descriptors to be closed", func() bool { return server.Descriptors() <= before })
	}
}

func TestFetchRepliesDoNotDependOnHowTheLinesAreCut(t *testing.T) {
	t.Parallel()
	server := harness.Serve(t, startWebService(t, respondWithTarget).fetchLines("max_line 5", "pipeline 3"))
	replies := map[string]string{
		"": "", "a": fetchFrame(200, "/a"), "12345": fetchFrame(200, "/12345"), "é\r/": fetchFrame(200, "/%C3%A9%0D%2F"),
		".": fetchFrame(400, "bad line"), "123456": fetchFrame(400, "line too long"), "0123456789abcdef": fetchFrame(400, "line too long"),
	}
	lines := []string{"", "a", "12345", "é\r/", ".", "123456", "0123456789abcdef"}
	for seed := range uint64(40) {
		random := rand.New(rand.NewPCG(seed, 0))
		var input, want, ending string
		for range 1 + random.IntN(20) {
			line := lines[random.IntN(len(lines))]
			ending = []string{"\n", "\r\n"}[random.IntN(2)]
			input, want = input+line+ending, want+replies[line]
		}
		if random.IntN(2) == 0 {
			input = strings.TrimSuffix(input, ending)
		}

		client := server.Dial()
		for rest, largest := input, 1<<random.IntN(8); rest != ""; time.Sleep(100 * time.Microsecond) {
			n := 1 + random.IntN(min(largest, len(rest)))
			client.Send(rest[:n])
			rest = rest[n:]
		}
		client.HalfClose()
		if got := client.ReceiveAll(); got != want {
			t.Fatalf("seed %d: %q got %q, want %q", seed, input, got, want)
		}
	}
}

func TestThousandFetchesWaitTogetherWhileEchoAnswers(t *testing.T) {
	t.Parallel()
	service, fetch, echo := startWebService(t, nil), harness.FreeAddr(t), harness.FreeAddr(t)
	caddy := harness.Start(t, harness.Appf("loops 1\n%s {\n%s}\n%s {\nreverse_echo\n}", fetch, service.fetchLines("timeout 2m"), echo))
	goroutines := caddy.Goroutines()
	clients := make([]*harness.Conn, 1000)
	for i := range clients {
		clients[i] = harness.Dial(t, fetch)
		clients[i].Send(fmt.Sprintln(i))
	}
	requests := service.nextByPath(len(clients))

	harness.Must(t, harness.Exchange(harness.Dial(t, echo), "hello", "olleh"))
	if more := caddy.Goroutines() - goroutines; more > 20 {
		t.Errorf("the waiting fetches take %d goroutines", more)
	}
	for path, request := range requests {
		request.answer(200, path)
	}
	for i, client := range clients {
		client.Expect(fetchFrame(200, fmt.Sprint("/", i)))
	}
}

func TestFetchQueuesBeyond1024ActiveRequests(t *testing.T) {
	t.Parallel()
	service := startWebService(t, nil)
	client := harness.Serve(t, service.fetchLines("pipeline 2000", "timeout 2m")).Dial()
	client.Send(strings.Repeat("x\n", 1030))
	harness.Eventually(t, "1,024 requests", func() bool { return len(service.held) >= 1024 })
	client.ExpectSilence(100 * time.Millisecond)
	service.expectRequests(1024)
	for range 1030 {
		service.next().answer(200, "")
	}
	client.Expect(strings.Repeat(fetchFrame(200, ""), 1030))
}

func TestFetchOutlivesItsConfigAndLeavesNoIdleConnections(t *testing.T) {
	t.Parallel()
	service := startWebService(t, respondWithTarget)
	address := harness.FreeAddr(t)
	config := func(version int) string {
		return harness.Appf("loops 1\n%s {\nfetch %s/%d/{l4.line}\n}", address, service.URL, version)
	}
	expectVersion := func(client *harness.Conn, version int) {
		t.Helper()
		client.Send("a\n")
		client.Expect(fetchFrame(200, fmt.Sprintf("/%d/a", version)))
	}
	caddy, oldest := harness.Start(t, config(0)), harness.Dial(t, address)
	expectVersion(oldest, 0)
	expectVersion(oldest, 0)
	if n := service.ever.Load(); n != 1 {
		t.Errorf("two requests in turn took %d connections", n)
	}

	for version := 1; version <= 10; version++ {
		caddy.Reload(config(version))
		expectVersion(harness.Dial(t, address), version)
	}
	expectVersion(oldest, 0)

	// The current config's connection is not the youngest, so it is the last one left only if the others were closed early.
	harness.Eventually(t, "the old configs' connections to close", func() bool { return service.open.Load() <= 1 })
	connections := service.ever.Load()
	expectVersion(harness.Dial(t, address), 10)
	if service.ever.Load() != connections {
		t.Error("the old configs' connections lasted as long as the current one's")
	}
}

func TestFetchSpeaksTLSAsItsOptionsSay(t *testing.T) {
	t.Parallel()
	ca := harness.NewCA(t)
	service := newWebService(t, func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.TLS.ServerName, " ", r.TLS.PeerCertificates[0].Subject.CommonName)
	})
	service.TLS = ca.Server("api.test")
	service.TLS.ClientAuth = tls.RequireAndVerifyClientCert
	service.StartTLS()
	cert := ca.Issue("edge")
	name, auth := "tls_server_name api.test", "tls_client_auth "+cert.CertFile+" "+cert.KeyFile

	server := harness.Serve(t, service.fetchLines(name, auth, "tls_trust_pool file "+ca.File))
	harness.Must(t, server.Visit("a\nb\n", strings.Repeat(fetchFrame(200, "api.test edge"), 2)))

	server.Reload(server.Config(service.fetchLines(name, auth)))
	harness.Must(t, server.Visit("a\n", fetchFrame(502, "bad upstream")))
	server.WaitLog("unknown authority")

	silent := harness.Listen(t, nil)
	server.Reload(server.Config(httpDirective("fetch", "https://"+silent.Addr, "timeout 1h", "tls_timeout 50ms")))
	server.Dial().Expect(fetchFrame(504, "timeout"))
}

func TestFetchIsCountedAndKeepsSecretsOutOfTheLog(t *testing.T) {
	t.Parallel()
	service := startWebService(t, nil)
	host := service.Listener.Addr().String()
	server := harness.Serve(t, "fetch http://user:hunter2@"+host+"/?key=hunter2&q={l4.line}")
	server.Dial().Send("a\nb\n")
	good, bad := service.next(), service.next()
	good.answer(500, "")
	bad.reply <- respondRaw("babble")

	expectMetricLine(t, server.Caddy, `caddy_ioloop_fetch_duration_seconds_count{handler="fetch",service=%q} 2`, host)
	expectMetricLine(t, server.Caddy, `caddy_ioloop_fetch_errors_total{handler="fetch",reason="bad_response",service=%q} 1`, host)
	server.WaitLog("a request to " + host)
	if strings.Contains(server.Output(), "hunter2") {
		t.Error("the log has the URL's secrets")
	}
}

func TestFetchAllocatesLittleForEachLine(t *testing.T) {
	t.Parallel()
	const lines = 2000
	server := harness.Serve(t, startWebService(t, respondWithTarget).fetchLines("pipeline 1"))
	client := server.Dial()
	before := server.MemStats().Mallocs
	client.Send(strings.Repeat("line\n", lines))
	client.Expect(strings.Repeat(fetchFrame(200, "/line"), lines))

	// The URL, two Futures, the response and its header. Asking for the figure takes some, and so does the race detector.
	limit := uint64(6)
	if harness.HasRaceDetector(t) {
		limit += 3
	}
	if each := (server.MemStats().Mallocs - before) / lines; each > limit {
		t.Errorf("a line takes %d allocations", each)
	} else {
		t.Logf("a line takes %d allocations", each)
	}
}
