//go:build linux

package fetch_test

import (
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

// countingText has no two stretches alike, so that a misplaced one shows.
func countingText(size int) string {
	text := make([]byte, 0, size+20)
	for i := int64(0); len(text) < size; i++ {
		text = append(strconv.AppendInt(text, i, 10), ' ')
	}
	return string(text[:size])
}

// respondWithSize answers /N with that many bytes of text: with a length, or for /N+ in chunks.
func respondWithSize(text string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		digits, chunked := strings.CutSuffix(r.URL.Path[1:], "+")
		if size, _ := strconv.Atoi(digits); chunked {
			w.(http.Flusher).Flush()
			io.WriteString(w, text[:size])
		} else {
			respondWith(200, text[:size])(w, r)
		}
	}
}

func TestFetchDeliversBodiesOfAnySizeInOrder(t *testing.T) {
	t.Parallel()
	text := countingText(3 << 20)
	harness.EachTransport(t, func(t *testing.T, transport harness.Transport) {
		service := startWebService(t, respondWithSize(text))
		var lines, framed, bare strings.Builder
		for _, size := range []int{len(text), 0, 1, 64 << 10, 64<<10 + 1, 128 << 10, 1<<20 + 7, 5} {
			fmt.Fprintf(&lines, "%d\n%[1]d+\n", size)
			framed.WriteString(strings.Repeat(fetchFrame(200, text[:size]), 2))
			bare.WriteString(strings.Repeat(text[:size], 2))
		}

		server := transport.Serve(t, service.fetchLines())
		for reply, want := range map[string]string{"framed": framed.String(), "body": bare.String()} {
			server.Reload(server.Config(service.fetchLines("reply " + reply)))
			client := server.Dial()
			client.Send(lines.String())
			client.HalfClose()
			client.Expect(want)
			client.ExpectEOF()
		}
	})
}

func TestFetchNeverPassesOnACutBodyAsWhole(t *testing.T) {
	t.Parallel()
	service, start := startWebService(t, nil), countingText(200_000)
	server := harness.Serve(t, service.fetchLines())
	cutChunks := respondRaw(fmt.Sprintf("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n", len(start), start))

	client := server.Dial()
	client.Send("a\n")
	service.next().reply <- cutChunks
	client.Expect(fetchFrame(502, "bad upstream"))
	client.Send("a\n")
	service.next().reply <- respondRaw("HTTP/1.1 200 OK\r\nContent-Length: 300000\r\n\r\n" + start)
	client.Expect("200 300000\n" + start)
	client.ExpectReset()

	server.Reload(server.Config(service.fetchLines("reply body")))
	client = server.Dial()
	client.Send("a\n")
	service.next().reply <- cutChunks
	client.Expect(start)
	client.ExpectReset()
}

func TestFetchWaitsForASlowClientWithoutMemoryOrTimeout(t *testing.T) {
	t.Parallel()
	const timeout = 3 * time.Second
	text := countingText(16 << 20)
	service := startWebService(t, respondWithSize(text))
	server := harness.Serve(t, service.fetchLines("timeout "+timeout.String()))
	before, client := server.Heap(), server.Dial()
	client.Send(strings.Repeat(fmt.Sprintln(len(text)), 3))

	harness.Eventually(t, "the requests", func() bool { return service.requests.Load() >= 3 })
	time.Sleep(timeout)
	if grown := server.Heap() - before; grown > 6<<20 {
		t.Errorf("the heap grew by %d bytes", grown)
	}
	for range 3 {
		client.Expect(fetchFrame(200, text))
	}
}

func TestFetchStopsReadingFromAClientThatNeverReads(t *testing.T) {
	t.Parallel()
	service := startWebService(t, respondWithSize(countingText(60_000)))
	server := harness.Serve(t, service.fetchLines())
	before := server.Heap()
	for _, line := range []string{"60000\n", "..\n"} {
		server.Dial().Flood(line, 64<<20)
	}
	server.ExpectIdle()
	if grown := server.Heap() - before; grown > 6<<20 {
		t.Errorf("the heap grew by %d bytes", grown)
	}
}
