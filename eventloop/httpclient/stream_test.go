//go:build linux

package httpclient_test

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/eventloop/httpclient"
	"github.com/caddy-ioloop/ioloop/internal/looptest"
)

func noise(size int) string {
	data := make([]byte, size)
	rand.NewChaCha8([32]byte{}).Read(data)
	return string(data)
}

func compress(text string) string {
	var packed bytes.Buffer
	w, _ := gzip.NewWriterLevel(&packed, gzip.BestSpeed)
	io.WriteString(w, text)
	w.Close()
	return packed.String()
}

// serveGzip labels body as gzip, for a client that asks for that.
func serveGzip(t *testing.T, body string) string {
	return serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Accept-Encoding") == "gzip" {
			w.Header().Set("Content-Encoding", "gzip")
		}
		io.WriteString(w, body)
	})
}

// holdFirstPiece starts a fetch whose body is held back at its first piece, until the Future returned is done.
func (r *rig) holdFirstPiece(req request) (*call, *signal) {
	held, first := make(chan *signal, 1), true
	req.OnBody = func(*httpclient.Response, []byte) (wait *signal) {
		if first {
			first, wait = false, eventloop.NewFuture[struct{}](r.loop)
			held <- wait
		}
		return wait
	}
	return r.start(req), looptest.Receive(r.t, held)
}

func TestLargeBodyIsGatheredWhole(t *testing.T) {
	body := noise(20 << 20)
	url := serve(t, func(w http.ResponseWriter, r *http.Request) {
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader(body))
	})
	newRig(t, httpclient.Options{}).get(url).expect(200, body)
}

func TestStreamedBodyComesWholeAndNeverWhileHeld(t *testing.T) {
	body := noise(1<<20) + strings.Repeat("a", 1<<20)
	for _, req := range []request{{URL: serveGzip(t, body)}, {URL: serveGzip(t, compress(body)), Gzip: true}} {
		r := newRig(t, httpclient.Options{})
		var got []byte
		var wait *signal
		req.OnBody = func(_ *httpclient.Response, piece []byte) *signal {
			if wait != nil && !wait.Done() {
				t.Error("a piece came while the last was held")
			}
			got, wait = append(got, piece...), eventloop.NewFuture[struct{}](r.loop)
			eventloop.CallLater(r.loop, 100*time.Microsecond, func() { wait.SetResult(struct{}{}) })
			return wait
		}
		for range 2 { // the second time on the same connection
			got = nil
			r.start(req).expect(200, "")
			if string(got) != body {
				t.Fatalf("with Gzip %v, got %d bytes that are not the %d sent", req.Gzip, len(got), len(body))
			}
		}
	}
}

func TestHeldBodyHoldsBackTheServerAndCountsTowardsNothing(t *testing.T) {
	const size, timeout = 64 << 20, time.Second
	r, server := newRig(t, httpclient.Options{MaxActive: 1}), newPuppet(t)
	go func() {
		conn, _ := server.acceptWithin(looptest.Patience)
		defer conn.Close()
		fmt.Fprintf(conn, statusOK+"Content-Length: %d\r\n\r\n", size)
		conn.SetWriteDeadline(time.Now().Add(timeout))
		if _, err := conn.Write(make([]byte, size)); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("the server was not held back: %v", err)
		}
		conn.Read(make([]byte, 1<<10))
		conn.Read(make([]byte, 1))
	}()
	fetch, wait := r.holdFirstPiece(request{URL: server.url, Timeout: timeout})

	r.warm(newPuppet(t))
	time.Sleep(timeout + timeout/10)
	if looptest.Get(t, r.loop, fetch.future.Done) {
		t.Fatal("it timed out while it was held")
	}
	r.do(func() { wait.SetResult(struct{}{}) })
	fetch.expectError(os.ErrDeadlineExceeded) // the clock runs again, and the server sends no more
}

func TestFailedWaitFailsTheFetch(t *testing.T) {
	r, full := newRig(t, httpclient.Options{}), errors.New("the disk is full")
	for _, body := range []string{"one piece", noise(1 << 20)} {
		fetch, wait := r.holdFirstPiece(request{URL: serveGzip(t, body)})
		r.do(func() { wait.SetError(full) })
		fetch.expectError(full)
	}
}

func TestGzipIsUndoneOnlyOnRequest(t *testing.T) {
	r, packed := newRig(t, httpclient.Options{}), compress("one, ")+compress("two")
	url := serveGzip(t, packed)
	r.start(request{URL: url, Gzip: true}).expect(200, "one, two")
	r.start(request{URL: url, Gzip: true, Method: "HEAD"}).expect(200, "")
	r.start(request{URL: url, Header: fields{{"Accept-Encoding", "gzip"}}}).expect(200, packed)
}

func TestBrokenGzipIsAnError(t *testing.T) {
	r, packed := newRig(t, httpclient.Options{}), compress(noise(100_000))
	for _, body := range []string{"not gzip at all", packed[:5], packed[:50_000], packed[:len(packed)-8], packed[:len(packed)-1] + "x"} {
		r.start(request{URL: serveGzip(t, body), Gzip: true}).expectError(httpclient.ErrBadResponse)
	}
}

func TestGzipIsBoundedAndLetsTheLoopRun(t *testing.T) {
	const limit = 2 << 20
	r, turns, lastTurn := newRig(t, httpclient.Options{}), 0, -1
	var countTurn func()
	countTurn = func() { turns++; eventloop.CallSoon(r.loop, countTurn) }
	r.do(countTurn)

	r.start(request{
		URL: serveGzip(t, compress(strings.Repeat("a", 2*limit))), Gzip: true, MaxBody: limit,
		OnBody: func(_ *httpclient.Response, piece []byte) *signal {
			if turns == lastTurn || len(piece) > 32<<10 {
				t.Errorf("%d more bytes were inflated in turn %d", len(piece), turns)
			}
			lastTurn = turns
			return nil
		},
	}).expectError(httpclient.ErrBodyTooLarge)
}
