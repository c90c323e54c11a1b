//go:build linux

package httpclient_test

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/eventloop/httpclient"
	"github.com/caddy-ioloop/ioloop/internal/looptest"
)

// describe answers with what it was asked.
func describe(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	fmt.Fprintf(w, "%s %s", r.Method, r.RequestURI)
	for _, name := range []string{"Accept", "Authorization", "Content-Type", "Cookie", "X-Key"} {
		if values := r.Header.Values(name); values != nil {
			fmt.Fprintf(w, " %s=%s", name, strings.Join(values, "+"))
		}
	}
	fmt.Fprintf(w, " [%s]", body)
}

// redirect answers /STATUS?LOCATION with that redirect, and describes any other request.
func redirect(w http.ResponseWriter, r *http.Request) {
	if status, err := strconv.Atoi(r.URL.Path[1:]); err == nil {
		w.Header().Set("Location", r.URL.RawQuery)
		w.WriteHeader(status)
		io.WriteString(w, "moved")
	} else {
		describe(w, r)
	}
}

func withUser(url string) string { return strings.Replace(url, "//", "//user:pass@", 1) }

func TestRequestArrivesAsItWasGiven(t *testing.T) {
	r, url := newRig(t, httpclient.Options{}), serve(t, describe)
	large := strings.Repeat("x", 3<<20)

	r.get(url+"?a=1#fragment").expect(200, "GET /?a=1 []")
	r.get(url+"/a b/é%2F").expect(200, "GET /a%20b/%C3%A9%2F []")
	r.get(withUser(url)).expect(200, "GET / Authorization=Basic dXNlcjpwYXNz []")
	r.start(request{Method: "PUT", URL: url, Header: fields{{"X-Key", "1"}, {"x-key", "2"}}, Body: []byte(large)}).
		expect(200, "PUT / X-Key=1+2 ["+large+"]")

	host := serve(t, func(w http.ResponseWriter, r *http.Request) { io.WriteString(w, r.Host) })
	r.start(request{URL: host, Header: fields{{"host", "other.test"}}}).expect(200, "other.test")
}

func TestBadRequestsAreNeverSent(t *testing.T) {
	r, server := newRig(t, httpclient.Options{}), newPuppet(t)
	for _, bad := range []request{
		{URL: ""},
		{URL: server.listener.Addr().String()},
		{URL: "ftp" + strings.TrimPrefix(server.url, "http")},
		{URL: "http:///path"},
		{URL: "http://127.0.0.1:65536/"},
		{URL: withUser(server.url) + "x"},
		{URL: server.url + "/a\r\nX: y"},
		{URL: server.url, Method: "GET /"},
		{URL: server.url, Method: "CONNECT"},
		{URL: server.url, Header: fields{{"A:", "b"}}},
		{URL: server.url, Header: fields{{"A", "b\nC: d"}}},
		{URL: server.url, Header: fields{{"Host", "a"}, {"host", "b"}}},
		{URL: server.url, Header: fields{{"Host", "http://a/"}}},
		{URL: server.url, Header: fields{{"Host", ""}}},
		{URL: server.url, Header: fields{{"content-length", "1"}}},
		{URL: server.url, Header: fields{{"Transfer-Encoding", "chunked"}}},
	} {
		if err := bad.Validate(); !errors.Is(err, httpclient.ErrBadRequest) || strings.Contains(err.Error(), "pass") {
			t.Fatalf("validating %+v: %v", bad, err)
		}
		r.start(bad).expectError(httpclient.ErrBadRequest)
	}
	server.expectNoConnection()
}

func TestRedirectsChangeTheMethodAsTheirStatusSays(t *testing.T) {
	r, url := newRig(t, httpclient.Options{}), serve(t, redirect)
	const kept = " /end Content-Type=text/plain [data]"
	for _, c := range []struct{ method, status, want string }{
		{"POST", "301", "GET /end []"},
		{"POST", "302", "GET /end []"},
		{"PUT", "302", "PUT" + kept},
		{"PUT", "303", "GET /end []"},
		{"POST", "307", "POST" + kept},
		{"POST", "308", "POST" + kept},
	} {
		response := r.start(request{
			Method: c.method, URL: url + "/" + c.status + "?end", Header: fields{{"Content-Type", "text/plain"}}, Body: []byte("data"),
		}).expect(200, c.want)
		if response.URL != url+"/end" {
			t.Errorf("the final URL is %s", response.URL)
		}
	}
}

func TestRedirectsKeepAPathsEscapes(t *testing.T) {
	for _, c := range []struct{ from, location, want string }{
		{"/", "/a%2Fb/é c|%3B?d=%2F|", "/a%2Fb/%C3%A9%20c%7C%3B?d=%2F|"},
		{"/é%2Fb/c", "d", "/%C3%A9%2Fb/d"},
	} {
		r, server := newRig(t, httpclient.Options{}), newPuppet(t)
		fetch := r.get(server.url + c.from)
		conn := server.accept().receive(strings.ReplaceAll(c.from, "é", "%C3%A9"))
		conn.send("HTTP/1.1 302\r\nContent-Length: 0\r\nLocation: " + c.location + "\r\n\r\n").receive(c.want).send(okResponse)
		fetch.expect(200, "ok")
	}
}

func TestCredentialsStayWithTheirOrigin(t *testing.T) {
	r, home, away := newRig(t, httpclient.Options{}), serve(t, redirect), serve(t, redirect)
	header := fields{{"Accept", "a/b"}, {"Cookie", "c"}, {"X-Key", "k"}}

	r.start(request{URL: withUser(home) + "/302?" + home + "/end", Header: header}).
		expect(200, "GET /end Accept=a/b Authorization=Basic dXNlcjpwYXNz Cookie=c X-Key=k []")
	r.start(request{URL: withUser(home) + "/302?" + away + "/302?/end", Header: header}).expect(200, "GET /end Accept=a/b []")
	r.start(request{URL: home + "/302?" + away, Header: fields{{"Authorization", "secret"}}}).expect(200, "GET / []")
}

func TestRedirectThatIsNotFollowedIsTheResponse(t *testing.T) {
	r, url, away := newRig(t, httpclient.Options{}), serve(t, redirect), newPuppet(t)

	r.get(url+strings.Repeat("/302?", 5)+"/end").expect(200, "GET /end []")
	r.get(url+strings.Repeat("/302?", 6)+"/end").expect(302, "moved")
	r.start(request{URL: url + "/302?/end", MaxRedirects: -1}).expect(302, "moved")
	r.start(request{URL: url + "/302?" + away.url, SameOrigin: true}).expect(302, "moved")
	r.get(url+"/302?mailto:nobody").expect(302, "moved")
	r.get(url+"/302").expect(302, "moved")
	away.expectNoConnection()
}

func TestRedirectDoesNotWaitForItsBody(t *testing.T) {
	r, server := newRig(t, httpclient.Options{}), newPuppet(t)
	fetch := r.get(server.url)
	server.accept().receive("/").send("HTTP/1.1 302 Found\r\nLocation: /next\r\nContent-Length: 9\r\n\r\n").expectClosed()
	server.accept().receive("/next").send(okResponse)
	fetch.expect(200, "ok")
}

func TestOneDeadlineCoversEveryStage(t *testing.T) {
	const timeout = 100 * time.Millisecond
	r := newRig(t, httpclient.Options{MaxActive: 1})
	expectTimeout := func(url string) {
		t.Helper()
		began := time.Now()
		r.start(request{URL: url, Timeout: timeout}).expectError(os.ErrDeadlineExceeded)
		if took := time.Since(began); took < timeout {
			t.Errorf("it timed out after only %v", took)
		}
	}
	url := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/hop" { // each hop is in time, and all together are not
			time.Sleep(timeout / 3)
			http.Redirect(w, r, "/hop", http.StatusFound)
		}
		for r.URL.Path == "/drip" && r.Context().Err() == nil {
			io.WriteString(w, ".")
			w.(http.Flusher).Flush()
			time.Sleep(time.Millisecond)
		}
	})
	r.start(request{URL: url, Timeout: time.Hour}).expect(200, "") // a longer deadline must not linger

	expectTimeout(newPuppet(t).url)
	expectTimeout("https://" + newPuppet(t).listener.Addr().String())
	expectTimeout(url + "/hop")
	expectTimeout(url + "/drip")
	r.start(request{URL: newPuppet(t).url, Timeout: time.Hour})
	expectTimeout(url)
}

func TestEarlierRequestsDeadlineDoesNotEndALaterOne(t *testing.T) {
	r, server := newRig(t, httpclient.Options{}), newPuppet(t)
	r.start(request{Timeout: 30 * time.Millisecond}).expectError(httpclient.ErrBadRequest)
	later := r.get(server.url)
	conn := server.accept().receive("/")
	time.Sleep(60 * time.Millisecond)
	conn.send(okResponse)
	later.expect(200, "ok")
}

func TestDialErrorsAreTheResult(t *testing.T) {
	r, server := newRig(t, httpclient.Options{}), newPuppet(t)
	untrusted := r.get("https://" + server.listener.Addr().String())
	tls.Server(server.accept(), looptest.ServerTLS()).Handshake()
	if _, err := untrusted.wait(); !errors.As(err, new(*tls.CertificateVerificationError)) {
		t.Errorf("an unknown certificate gave %v", err)
	}

	server.listener.Close()
	r.get(server.url).expectError(syscall.ECONNREFUSED)
}

func TestOwnDialOpensTheConnections(t *testing.T) {
	path := filepath.Join(t.TempDir(), "s")
	listener, err := net.Listen("unix", path)
	must(t, err)
	defer listener.Close()
	origins := make(chan httpclient.Origin, 1)
	r := newRig(t, httpclient.Options{Dial: func(owner eventloop.Owner, origin httpclient.Origin) *eventloop.Future[*eventloop.Stream] {
		origins <- origin
		return eventloop.Dialer{}.Dial(owner, "unix", path)
	}})

	fetch := r.get("https://Service.test/health")
	(&puppet{t: t, listener: listener}).accept().receive("/health").send(okResponse)
	fetch.expect(200, "ok")
	if origin := <-origins; origin != (httpclient.Origin{Address: "service.test:443", Secure: true}) {
		t.Errorf("the origin is %+v", origin)
	}
}
