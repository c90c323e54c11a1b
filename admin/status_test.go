package admin

import (
	"fmt"
	"regexp"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddy-ioloop/ioloop/layer4"
	_ "github.com/caddy-ioloop/ioloop/layer4/app"
	"github.com/caddy-ioloop/ioloop/layer4/upstream"
)

// Caddy runs in this process, because no built-in handler blocks its loop.
func TestStatusAnswersWhileALoopIsStuck(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("the app runs on Linux alone")
	}
	config := `{"admin": {"disabled": true, "config": {"persist": false}}, "apps": {"ioloop": {"loops": 1}}}`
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
	if text := (screen{}).render(statusView{now: answer.(status)}.lines()); !regexp.MustCompile(`(?s)1 of 1 loop stuck\n.*100 % .* STUCK\n`).MatchString(text) {
		t.Errorf("the loop is not shown as stuck:\n%s", text)
	}
}

func TestTerminalFrameIsClippedAndShowsADownUpstreamInRed(t *testing.T) {
	now := status{Loops: []loopStatus{{}}, Upstreams: []upstream.Status{
		{Address: "a:1", State: upstream.Up},
		{Address: "b:1", State: upstream.Down, Reason: "it said \x1b[2J, and much more than fits"},
	}}
	const red = "\x1b[1;31m"
	want := goHome + red + "ioloop: up 0s, 0 connections open, 1 of 2 upstre...\x1b[0m\x1b[K\n" +
		"\x1b[K\n" +
		"\x1b[1mUPSTREAM  STATE  FOR  OPEN  REASON\x1b[0m\x1b[K\n" +
		red + `b:1       DOWN    0s     0  it said \x1b[2J, and...` + "\x1b[0m\x1b[K\n" +
		"and 4 more lines\x1b[K\n" + eraseScreen
	if got := string(screen{width: 52, height: 6, color: true}.frame(statusView{now: now}.lines())); got != want {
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
	now := status{Loops: []loopStatus{{}}, Upstreams: slices.Repeat([]upstream.Status{{Address: "a:1", State: upstream.Down}}, 5000)}
	for all, want := range map[bool]string{false: `^.*5,000 of 5,000 upstreams down\n\n.*\n(a:1 .*\n){50}and 4,950 more;`, true: `\n(a:1 .*\n){60,}\nLOOP`} {
		if text := (screen{}).render(statusView{now: now, all: all}.lines()); !regexp.MustCompile(want).MatchString(text) {
			t.Errorf("with all %v, got:\n%.5000s", all, text)
		}
	}
}

func TestRatesAreBySecondAndUnknownAfterARestart(t *testing.T) {
	at := func(uptime seconds, total int64) status {
		return status{Uptime: uptime, Servers: []serverStatus{{Total: total, BytesIn: total << 10, BytesOut: total << 20}}}
	}
	for want, now := range map[string]status{"[5/s 5.0 KiB/s 5.0 MiB/s]": at(12, 110), "[- - -]": at(1, 200)} {
		if got := fmt.Sprint(statusView{now: now, before: new(at(10, 100))}.ratesOf(now.Servers[0])); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
