package admin

import (
	"fmt"
	"regexp"
	"runtime"
	"testing"
	"time"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddy-ioloop/ioloop/handlers/proxy"
	"github.com/caddy-ioloop/ioloop/layer4"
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
	if text := (screen{}).render(statusView{now: answer.(status)}.lines()); !regexp.MustCompile(`100 % .* STUCK\n`).MatchString(text) {
		t.Errorf("the loop is not shown as stuck:\n%s", text)
	}
}

func TestTerminalFrameIsClippedAndShowsADownUpstreamInRed(t *testing.T) {
	now := status{Loops: []loopStatus{{}}, Upstreams: []proxy.Status{
		{Address: "a:1", State: proxy.Up},
		{Address: "b:1", State: proxy.Down, Reason: "it said \x1b[2J, and much more than fits"},
	}}
	const red = "\x1b[1;31m"
	want := goHome + red + "ioloop: up 0s, 0 connections open, 1 of 2 upstre...\x1b[0m\x1b[K\n" +
		"\x1b[K\n" +
		"\x1b[1mUPSTREAM  STATE  FOR  OPEN  REASON\x1b[0m\x1b[K\n" +
		red + `b:1       DOWN    0s     0  it said \x1b[2J, and...` + "\x1b[0m\x1b[K\n" + eraseScreen
	if got := string(screen{width: 52, height: 5, color: true}.frame(statusView{now: now}.lines())); got != want {
		t.Errorf("got\n%q\nwant\n%q", got, want)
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
