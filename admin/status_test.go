package admin

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"net/http"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/caddyserver/caddy/v2"
	_ "github.com/caddyserver/caddy/v2/modules/filestorage"

	"github.com/caddy-ioloop/ioloop/admin/internal/status"
	_ "github.com/caddy-ioloop/ioloop/admin/page"
	_ "github.com/caddy-ioloop/ioloop/admin/ready"
	"github.com/caddy-ioloop/ioloop/layer4"
	_ "github.com/caddy-ioloop/ioloop/layer4/app"
	"github.com/caddy-ioloop/ioloop/layer4/upstream/pool"
)

// Caddy runs in this process, because no built-in handler blocks its loop.
func TestStatusItsCheckThePageAndReadyAllSayThatALoopIsStuck(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("the app runs on Linux alone")
	}
	socket := "@ioloop-" + rand.Text()
	site := http.Client{Transport: &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) { return net.Dial("unix", socket) }}}
	config := fmt.Sprintf(`{"admin": {"disabled": true, "config": {"persist": false}}, "storage": {"module": "file_system", "root": %q},
		"apps": {"ioloop": {"loops": 1}, "http": {"servers": {"a": {"listen": ["unix/%s"], "routes": [
			{"match": [{"path": ["/ready"]}], "handle": [{"handler": "ioloop_ready"}]}, {"handle": [{"handler": "ioloop_status"}]}]}}}}}`, t.TempDir(), socket)
	if err := caddy.Load([]byte(config), true); err != nil {
		t.Fatal(err)
	}
	defer caddy.Stop()
	for deadline := time.Now().Add(time.Minute); len(layer4.Loops()) == 0; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the config did not become active")
		}
	}
	unstuck := make(chan struct{})
	defer close(unstuck)
	layer4.Loops()[0].Post(func() { <-unstuck })

	answer, _ := getStatus(nil)
	if text := (screen{}).render(statusView{now: answer.(status.Report)}.lines()); !regexp.MustCompile(`(?s)\nLoop 0: it is stuck.*100 % .* STUCK\n`).MatchString(text) {
		t.Errorf("the loop is not shown as stuck:\n%s", text)
	}
	if err := failedCheck(answer.(status.Report).Problems); err == nil || err.Error() != "Loop 0: it is stuck" {
		t.Errorf("--check gives %v", err)
	}
	for path, want := range map[string]int{"/ready": http.StatusServiceUnavailable, "/": http.StatusOK} {
		response, err := site.Get("http://localhost" + path)
		if err != nil {
			t.Fatal(err)
		}
		body, _ := io.ReadAll(response.Body)
		response.Body.Close()
		if response.StatusCode != want || !strings.Contains(string(body), ": it is stuck") {
			t.Errorf("%s: got %d %s", path, response.StatusCode, body)
		}
	}
}

func TestTerminalFrameIsClippedAndShowsADownUpstreamInRed(t *testing.T) {
	now := status.Report{Loops: []status.Loop{{}}, Upstreams: []pool.Status{
		{Address: "a:1", State: pool.Up},
		{Address: "b:1", State: pool.Down, Reason: "it said \x1b[2J, and much more than fits"},
	}}
	now.Problems = []status.Problem{{Severity: status.Alarm, Subject: "Pool \x1b", Text: "it is full"}}
	const red = "\x1b[1;31m"
	want := goHome + red + "ioloop: up 0s, 0 connections open, 1 problem\x1b[0m\x1b[K\n" +
		red + `Pool \x1b: it is full` + "\x1b[0m\x1b[K\n" +
		"\x1b[K\n" +
		"\x1b[1mUPSTREAM  STATE  FOR  OPEN  REASON\x1b[0m\x1b[K\n" +
		red + `b:1       DOWN    0s     0  it said \x1b[2J, and...` + "\x1b[0m\x1b[K\n" +
		"and 4 more lines\x1b[K\n" + eraseScreen
	if got := string(screen{width: 52, height: 7, color: true}.frame(statusView{now: now}.lines())); got != want {
		t.Errorf("got\n%q\nwant\n%q", got, want)
	}
}

func TestConnectionsFitATerminalAndSayWhatIsLeftOut(t *testing.T) {
	c := connection{ID: 123456, Client: "203.0.113.77:54321", Server: "10.0.0.1:443", Upstream: "db1.internal:5432"}
	named := c
	named.ServerName = "a.example.com"
	for _, test := range []struct {
		width int
		c     connection
		want  string
	}{
		{0, c, `CLIENT +SERVER +SERVER NAME +UPSTREAM .*\n.*\n$`},
		{80, c, `CLIENT +SERVER +UPSTREAM .*\n.{70,80}\n$`},
		{80, named, `CLIENT +SERVER NAME +UPSTREAM .*\n.{70,80}\nNo room for SERVER;`},
	} {
		got := screen{width: test.width}.connections(connectionList{1, []connection{test.c}})
		if !regexp.MustCompile(test.want).MatchString(got) {
			t.Errorf("in %d columns, got\n%swant %s", test.width, got, test.want)
		}
	}
}

func TestStatusStaysShortWhenThousandsOfUpstreamsAreDown(t *testing.T) {
	now := status.Report{Loops: []status.Loop{{}}, Upstreams: slices.Repeat([]pool.Status{{Address: "a:1", State: pool.Down}}, 5000)}
	for all, want := range map[bool]string{false: `^.*\n\n.*\n(a:1 .*\n){50}and 4,950 more;`, true: `\n(a:1 .*\n){60,}\nLOOP`} {
		if text := (screen{}).render(statusView{now: now, all: all}.lines()); !regexp.MustCompile(want).MatchString(text) {
			t.Errorf("with all %v, got:\n%.5000s", all, text)
		}
	}
}

func TestStatusNamesAnUpstreamOfWeight0AsNotAvailable(t *testing.T) {
	members := []pool.MemberStatus{{Status: pool.Status{Address: "a:1", State: pool.Up}, Weight: 1}, {Status: pool.Status{Address: "b:1", State: pool.Up}}}
	now := status.Report{Loops: []status.Loop{{}}, Pools: []pool.Overview{{Place: pool.Place{Pool: "app"}, Available: 1, Upstreams: members}}}
	if text := (screen{}).render(statusView{now: now}.lines()); !regexp.MustCompile(`\napp +1 of 2 +0 +b:1\n`).MatchString(text) {
		t.Errorf("got:\n%s", text)
	}
}

func TestRatesAreBySecondAndUnknownAfterARestart(t *testing.T) {
	at := func(uptime seconds, total int64) status.Report {
		return status.Report{Uptime: uptime, Servers: []status.Server{{Total: total, BytesIn: total << 10, BytesOut: total << 20}}}
	}
	for want, now := range map[string]status.Report{"[5/s 5.0 KiB/s 5.0 MiB/s]": at(12, 110), "[- - -]": at(1, 200)} {
		if got := fmt.Sprint(statusView{now: now, before: new(at(10, 100))}.ratesOf(now.Servers[0])); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
