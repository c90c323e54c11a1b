//go:build linux

package httpclient_test

import (
	"net"
	"testing"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/eventloop/httpclient"
	"github.com/caddy-ioloop/ioloop/internal/looptest"
)

var waysToClose = map[string]func(*peer){
	"FIN":   func(p *peer) { p.Close() },
	"reset": func(p *peer) { p.Conn.(*net.TCPConn).SetLinger(0); p.Close() },
	"408":   func(p *peer) { p.send("HTTP/1.1 408 Request Timeout\r\nContent-Length: 0\r\n\r\n").Close() },
}

func TestGetSurvivesAConnectionThatHadJustBeenClosed(t *testing.T) {
	for name, closeIt := range waysToClose {
		t.Run(name, func(t *testing.T) {
			r, server := newRig(t, httpclient.Options{}), newPuppet(t)
			conn := r.warm(server)
			fetch := r.get(server.url)
			closeIt(conn.receive("/"))
			server.accept().receive("/").send(okResponse)
			fetch.expect(200, "ok")
		})
	}
}

func TestPostIsNeverSentTwice(t *testing.T) {
	for name, closeIt := range waysToClose {
		t.Run(name, func(t *testing.T) {
			r, server := newRig(t, httpclient.Options{}), newPuppet(t)
			conn := r.warm(server)
			fetch := r.start(request{Method: "POST", URL: server.url})
			closeIt(conn.receive("/"))
			if name == "408" {
				fetch.expect(408, "")
			} else {
				fetch.expectError(httpclient.ErrIncomplete)
			}
			server.expectNoConnection()
		})
	}
}

func TestPostAvoidsAConnectionWhoseEndCameWithTheLastResponse(t *testing.T) {
	r, server := newRig(t, httpclient.Options{MaxActive: 1}), newPuppet(t)
	first, post := r.get(server.url), r.start(request{Method: "POST", URL: server.url + "/post"})
	conn := server.accept().receive("/")
	r.do(func() { conn.send(okResponse).Close() }) // the loop is held, so it hears of both at once
	first.expect(200, "ok")
	server.accept().receive("/post").send(okResponse)
	post.expect(200, "ok")
}

func TestGetIsRetriedOnceAndOnlyBeforeAnyAnswer(t *testing.T) {
	r, server := newRig(t, httpclient.Options{}), newPuppet(t)
	conn := r.warm(server)
	fetch := r.get(server.url)
	conn.receive("/").Close()
	server.accept().receive("/").Close()
	fetch.expectError(httpclient.ErrIncomplete)

	conn = r.warm(server)
	fetch = r.get(server.url)
	conn.receive("/").send("HTT").Close()
	fetch.expectError(httpclient.ErrIncomplete)
	server.expectNoConnection()
}

func TestConnectionInDoubtIsNotUsedAgain(t *testing.T) {
	for name, c := range map[string]struct {
		header       fields
		answer, late string
	}{
		"server says close": {answer: statusOK + "Connection: x, Close\r\nContent-Length: 2\r\n\r\nok"},
		"client says close": {answer: okResponse, header: fields{{"Connection", "close"}}},
		"HTTP/1.0":          {answer: "HTTP/1.0 200 OK\r\nContent-Length: 2\r\n\r\nok"},
		"a second response": {answer: okResponse + okResponse},
		"bytes while idle":  {answer: okResponse, late: okResponse},
	} {
		t.Run(name, func(t *testing.T) {
			r, server := newRig(t, httpclient.Options{}), newPuppet(t)
			fetch := r.start(request{URL: server.url, Header: c.header})
			conn := server.accept().receive("/").send(c.answer)
			fetch.expect(200, "ok")
			conn.send(c.late).expectClosed()
			r.warm(server)
		})
	}
}

func TestAbandonedRequestClosesItsConnection(t *testing.T) {
	r, server := newRig(t, httpclient.Options{MaxActive: 1}), newPuppet(t)
	abandoned := r.get(server.url + "/abandoned")
	conn := server.accept().receive("/abandoned")
	next := r.get(server.url + "/next")

	r.do(abandoned.future.Cancel)
	conn.send("HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nstale").expectClosed()
	server.accept().receive("/next").send(okResponse)
	next.expect(200, "ok")
	abandoned.expectError(eventloop.ErrCanceled)
}

func TestOwnersEndTakesRequestsAndConnectionsWithIt(t *testing.T) {
	r, server := newRig(t, httpclient.Options{}), newPuppet(t)
	owner := looptest.Get(t, r.loop, func() *signal { return eventloop.NewFuture[struct{}](r.loop) })
	r.do(func() { r.client.Fetch(owner, request{URL: server.url}) })
	busy := server.accept().receive("/")
	r.client = httpclient.New(owner, httpclient.Options{})
	outliving := r.get(server.url)
	server.accept().receive("/")
	idle := r.warm(server)

	r.do(owner.Cancel)
	outliving.expectError(eventloop.ErrCanceled)
	busy.expectClosed()
	idle.expectClosed()
	r.get(server.url).expectError(eventloop.ErrCanceled)
}

func TestRequestsBeyondTheCapQueueInOrderAndThenAreRefused(t *testing.T) {
	r, server := newRig(t, httpclient.Options{MaxActive: 1, MaxQueued: 2}), newPuppet(t)
	first, second, dropped := r.get(server.url+"/1"), r.get(server.url+"/2"), r.get(server.url+"/dropped")
	r.get(server.url + "/refused").expectError(httpclient.ErrQueueFull)
	r.do(dropped.future.Cancel)
	third := r.get(server.url + "/3")

	server.accept().receive("/1").send(okResponse).receive("/2").send(okResponse).receive("/3").send(okResponse)
	for _, fetch := range []*call{first, second, third} {
		fetch.expect(200, "ok")
	}
	server.expectNoConnection()
}

func TestIdleConnectionsAreBoundedInNumberAndTime(t *testing.T) {
	r := newRig(t, httpclient.Options{MaxActive: 2})
	oldest, older, newest := r.warm(newPuppet(t)), r.warm(newPuppet(t)), r.warm(newPuppet(t))
	oldest.expectClosed()

	r.do(func() { r.client.SetIdleTimeout(50 * time.Millisecond) })
	older.expectClosed()
	newest.expectClosed()
	r.warm(newPuppet(t)).expectClosed()
}

func TestFetchOnAWarmConnectionAllocatesLittle(t *testing.T) {
	r, server := newRig(t, httpclient.Options{}), newPuppet(t)
	conn := r.warm(server)
	go func() {
		in, out := make([]byte, 1024), []byte(okResponse)
		for _, err := conn.Read(in); err == nil; _, err = conn.Read(in) {
			conn.Write(out)
		}
	}()
	errs := make(chan error)
	done := func(_ *httpclient.Response, err error) { errs <- err }
	fetch := func() { r.client.Fetch(r.loop, request{URL: server.url}).AddDoneCallback(done) }

	// Two Futures, the Response, its header and its body. Under the race detector, pools lose some buffers too.
	const want = 5 + 1
	if got := looptest.Allocations(200, func() { r.loop.Post(fetch); must(t, <-errs) }); got > want {
		t.Errorf("a fetch makes %v allocations", got)
	}
}

func TestPostAvoidsAConnectionThatIsClosedJustAfterItsResponse(t *testing.T) {
	r, server := newRig(t, httpclient.Options{MaxActive: 1}), newPuppet(t)
	first, post := r.get(server.url), r.start(request{Method: "POST", URL: server.url + "/post"})
	conn := server.accept().receive("/")
	r.do(func() {
		// The close comes in a later turn than the response, when the POST has taken the connection.
		first.future.AddDoneCallback(func(*httpclient.Response, error) { conn.Close() })
	})
	conn.send(okResponse)
	server.accept().receive("/post").send(okResponse)
	post.expect(200, "ok")
}

func TestPostsShareOneConnectionToAServerThatKeepsIt(t *testing.T) {
	r, server := newRig(t, httpclient.Options{}), newPuppet(t)
	conn := r.warm(server)
	for range 3 {
		post := r.start(request{Method: "POST", URL: server.url})
		conn.receive("/").send(okResponse)
		post.expect(200, "ok")
	}
	server.expectNoConnection()
}
