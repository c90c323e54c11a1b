//go:build linux

package fetch_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

// startOneWorker serves one connection at a time, and returns a fetch of its paths.
func startOneWorker(t *testing.T, keepAlive bool, respond func(path string) string, options ...string) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	harness.Must(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			for in, more := bufio.NewReader(conn), true; more; more = keepAlive {
				request, err := http.ReadRequest(in)
				if err != nil {
					break
				}
				io.WriteString(conn, respond(request.URL.Path))
			}
			conn.Close()
		}
	}()
	return httpDirective("fetch", fmt.Sprintf("http://%s/{l4.line}", listener.Addr()), options...)
}

func rawResponse(header, body string) string {
	return fmt.Sprintf("HTTP/1.1 200 OK\r\n%sContent-Length: %d\r\n\r\n%s", header, len(body), body)
}

const closeHeader = "Connection: close\r\n"

// Servers such as nginx close a response that is not read for a while.
func TestFetchKeepsNoLaterResponseWaitingForASlowClient(t *testing.T) {
	t.Parallel()
	text := countingText(12 << 20)
	for _, options := range []string{"", "method POST\npipeline 4"} {
		var ended atomic.Int64
		service := startWebService(t, func(w http.ResponseWriter, r *http.Request) {
			respondWith(200, text)(w, r)
			if r.URL.Path == "/later" {
				ended.Add(1)
			}
		})
		client := harness.Serve(t, service.fetchLines(options)).Dial()
		client.Send("first\nlater\nlater\n")
		harness.Eventually(t, "the later responses to end", func() bool { return ended.Load() == 2 })
		for range 3 {
			client.Expect(fetchFrame(200, text))
		}
		if options != "" {
			service.expectRequests(3)
		}
	}
}

func TestFetchOfALargeBodyDoesNotHoldUpAnEarlierRedirect(t *testing.T) {
	t.Parallel()
	text := countingText(20 << 20)
	client := harness.Serve(t, startOneWorker(t, false, func(path string) string {
		return map[string]string{
			"/old":   "HTTP/1.1 302 Found\r\nLocation: /new\r\nContent-Length: 0\r\n" + closeHeader + "\r\n",
			"/new":   rawResponse(closeHeader, "moved"),
			"/large": rawResponse(closeHeader, text),
		}[path]
	}, "timeout 10m")).Dial()
	client.Send("old\nlarge\n")
	client.Expect(fetchFrame(200, "moved") + fetchFrame(200, text))
}

func TestFetchTimeoutLeavesOutTheTimeOfTheRequestsBefore(t *testing.T) {
	t.Parallel()
	var requests atomic.Int64
	client := harness.Serve(t, startOneWorker(t, false, func(string) string {
		requests.Add(1)
		time.Sleep(250 * time.Millisecond)
		return rawResponse(closeHeader, "done")
	}, "timeout 3s")).Dial()
	client.Send(strings.Repeat("a\n", 16))
	client.Expect(strings.Repeat(fetchFrame(200, "done"), 16))
	if n := requests.Load(); n != 16 {
		t.Errorf("the service has had %d requests", n)
	}
}

func TestFetchGetsEveryReplyFromAServiceThatServesOneConnection(t *testing.T) {
	t.Parallel()
	client := harness.Serve(t, startOneWorker(t, true, func(string) string { return rawResponse("", "ok") }, "timeout 2s")).Dial()
	client.Send(strings.Repeat("a\n", 40))
	client.Expect(strings.Repeat(fetchFrame(200, "ok"), 40))
}

func TestFetchRepeatsAloneWhatAServiceRefusedInParallel(t *testing.T) {
	t.Parallel()
	for _, refusal := range []http.HandlerFunc{respondWith(429, "slow down"), respondWith(503, "busy"), respondRaw("")} {
		service := startWebService(t, nil)
		client := harness.Serve(t, service.fetchLines()).Dial()
		client.Send("a\nb\nc\n")
		requests := service.nextByPath(3)
		requests["/a"].reply <- refusal
		requests["/c"].reply <- refusal
		client.ExpectSilence(50 * time.Millisecond)
		service.expectRequests(3)

		requests["/b"].answer(200, "b")
		service.next().answer(200, "a")
		service.next().answer(503, "still busy")
		client.Expect(fetchFrame(200, "a") + fetchFrame(200, "b") + fetchFrame(503, "still busy"))
	}
}

func TestFetchOfMediumBodiesStaysParallel(t *testing.T) {
	t.Parallel()
	service, text := startWebService(t, nil), countingText(500_000)
	client := harness.Serve(t, service.fetchLines()).Dial()
	for range 2 {
		client.Send("a\nb\nc\n")
		requests := service.nextByPath(3)
		for _, path := range []string{"/c", "/b", "/a"} {
			requests[path].answer(200, text)
		}
		client.Expect(strings.Repeat(fetchFrame(200, text), 3))
	}
	service.expectRequests(6)
}

func TestFetchDeliversChunkedBodiesBesideClientsThatStoppedReading(t *testing.T) {
	t.Parallel()
	text, directory := countingText(20<<20), t.TempDir()
	service, address := startWebService(t, respondWithSize(text)), harness.FreeAddr(t)
	caddy := harness.Start(t, harness.Appf("%s {\n%s}", address, service.fetchLines()), "TMPDIR="+directory)
	heap, descriptors := caddy.Heap(), caddy.Descriptors()
	clients := make([]*harness.Conn, 14) // their first replies are over 256 MiB together
	for i := range clients {
		clients[i] = harness.Dial(t, address)
		clients[i].Send(strings.Repeat(fmt.Sprint(len(text), "+\n"), 16))
		clients[i].Expect(fmt.Sprintf("200 %d\n", len(text)))
	}
	caddy.ExpectIdle()
	if each := (caddy.Heap() - heap) / len(clients); each > 450_000 {
		t.Errorf("a client takes %d bytes", each)
	}
	// The descriptor budget would not know of a file for each.
	service.CloseClientConnections()
	harness.Eventually(t, "the bodies to share one file", func() bool { return caddy.Descriptors() <= descriptors+len(clients)+1 })

	clients[0].Expect(text + "\n")
	for range 15 {
		clients[0].Expect(fetchFrame(200, text))
	}
	for _, client := range clients {
		client.Reset()
	}
	service.CloseClientConnections()
	harness.Eventually(t, "the files to be closed", func() bool { return caddy.Descriptors() <= descriptors })
	if left, _ := os.ReadDir(directory); len(left) > 0 {
		t.Errorf("%v is left", left)
	}
}

func TestFetchClientThatStopsReadingCostsLittle(t *testing.T) {
	t.Parallel()
	const clients, size = 40, 2 << 20
	server := harness.Serve(t, startWebService(t, respondWithSize(countingText(size))).fetchLines())
	heap, descriptors := server.Heap(), server.Descriptors()
	for range clients {
		client := server.Dial()
		client.Send(strings.Repeat(fmt.Sprintln(size), 32))
		client.ReceiveLine()
	}
	server.ExpectIdle()
	heap, descriptors = (server.Heap()-heap)/clients, (server.Descriptors()-descriptors)/clients
	if t.Logf("a client takes %d bytes and %d descriptors", heap, descriptors); heap > 450_000 || descriptors > 3 {
		t.Fail()
	}
}

func TestFetchTimeoutLeavesOutTheWaitBehindAnotherClientsPipeline(t *testing.T) {
	t.Parallel()
	const timeout = 3 * time.Second
	service, address := startWebService(t, nil), harness.FreeAddr(t)
	harness.Start(t, harness.Appf("loops 1\n%s {\n%s}", address, service.fetchLines("pipeline 1024", "timeout "+timeout.String())))
	greedy, client := harness.Dial(t, address), harness.Dial(t, address)
	greedy.Send(strings.Repeat("a\n", 1024))
	request := service.next()
	client.Send("b\n")
	for request.URL.Path != "/b" { // which starts when the first of the others has timed out
		request = service.next()
	}
	client.ExpectSilence(timeout / 3)
	request.answer(200, "b")
	client.Expect(fetchFrame(200, "b"))
}
