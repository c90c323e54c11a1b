//go:build linux && interop

package page_test

import (
	"bufio"
	"encoding/json"
	"os"
	"sync"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

// A browser is a Chromium, driven by its DevTools protocol over two pipes.
type browser struct {
	commands *os.File

	mu      sync.Mutex
	lastID  int
	waiting map[int]chan message
	errors  map[string][]string // that each session's console has shown
}

type object = map[string]any

type message struct {
	ID        int
	Method    string
	SessionID string
	Params    json.RawMessage
	Result    json.RawMessage
	Error     json.RawMessage
}

func startBrowser(t *testing.T) *browser {
	profile, err := os.MkdirTemp("", "chromium")
	harness.Must(t, err)
	t.Cleanup(func() { os.RemoveAll(profile) }) // its helpers may still be writing there
	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update",
		"--disable-sync", "--user-data-dir=" + profile, "--remote-debugging-pipe",
	}
	if os.Geteuid() == 0 { // as it is in the test's namespace
		args = append(args, "--no-sandbox")
	}
	theirCommands, commands, err := os.Pipe()
	harness.Must(t, err)
	answers, theirAnswers, err := os.Pipe()
	harness.Must(t, err)
	cmd := harness.Command(t, harness.Program(t, "chromium", "chromium"), args...)
	cmd.ExtraFiles = []*os.File{theirCommands, theirAnswers}
	harness.Must(t, cmd.Start())
	theirCommands.Close()
	theirAnswers.Close()
	t.Cleanup(func() {
		commands.Close() // at which it exits
		cmd.Wait()
		answers.Close()
	})

	b := &browser{commands: commands, waiting: map[int]chan message{}, errors: map[string][]string{}}
	go b.read(bufio.NewReader(answers))
	return b
}

func (b *browser) read(answers *bufio.Reader) {
	for {
		frame, err := answers.ReadBytes(0)
		if err != nil {
			return
		}
		var m message
		json.Unmarshal(frame[:len(frame)-1], &m)
		var logged struct{ Entry struct{ Source string } }
		json.Unmarshal(m.Params, &logged)

		b.mu.Lock()
		switch {
		case m.ID != 0:
			b.waiting[m.ID] <- m
			delete(b.waiting, m.ID)
		case m.Method == "Runtime.exceptionThrown", m.Method == "Log.entryAdded" && logged.Entry.Source != "network":
			b.errors[m.SessionID] = append(b.errors[m.SessionID], string(m.Params))
		}
		b.mu.Unlock()
	}
}

// A tab is one page in a browser. Its test fails if the console shows anything but a failed request.
type tab struct {
	*testing.T
	browser *browser
	session string
}

// hurry makes the page refresh twenty times as often, and counts its requests.
const hurry = `
	const [later, get] = [setTimeout, fetch];
	window.requests = 0;
	window.setTimeout = (f, ms) => later(f, Math.min(ms, 250));
	window.fetch = (...args) => { requests++; return get(...args); };
	window.$ = (selector) => document.querySelector(selector);
	window.rowOf = (key) => $('tr[data-key="' + key + '"]');
	window.inView = (element) => { const box = element.getBoundingClientRect(); return box.height > 0 && box.top >= 0 && box.bottom <= innerHeight; };`

func (b *browser) open(t *testing.T, url string, width int) *tab {
	p := &tab{T: t, browser: b}
	var target struct{ TargetID, SessionID string }
	p.call("Target.createTarget", object{"url": "about:blank", "newWindow": true}, &target)
	p.call("Target.attachToTarget", object{"targetId": target.TargetID, "flatten": true}, &target)
	p.session = target.SessionID
	t.Cleanup(func() {
		p.call("Page.close", nil, nil)
		b.mu.Lock()
		defer b.mu.Unlock()
		for _, text := range b.errors[p.session] {
			t.Errorf("the console shows %s", text)
		}
	})
	for _, domain := range []string{"Page", "Runtime", "Log"} {
		p.call(domain+".enable", nil, nil)
	}
	p.call("Emulation.setFocusEmulationEnabled", object{"enabled": true}, nil)
	p.call("Emulation.setDeviceMetricsOverride", object{"width": width, "height": 700, "deviceScaleFactor": 1, "mobile": false}, nil)
	p.call("Page.addScriptToEvaluateOnNewDocument", object{"source": hurry}, nil)
	p.visit(url)
	return p
}

func (p *tab) call(method string, params object, result any) {
	p.Helper()
	b, answer := p.browser, make(chan message, 1)
	b.mu.Lock()
	b.lastID++
	b.waiting[b.lastID] = answer
	command := object{"id": b.lastID, "method": method}
	if params != nil {
		command["params"] = params
	}
	if p.session != "" {
		command["sessionId"] = p.session
	}
	encoded, _ := json.Marshal(command)
	_, err := b.commands.Write(append(encoded, 0))
	b.mu.Unlock()
	harness.Must(p, err)

	m := harness.Receive(p, "the answer to "+method, answer)
	if m.Error != nil {
		p.Fatalf("%s: %s", method, m.Error)
	}
	if result != nil {
		harness.Must(p, json.Unmarshal(m.Result, result))
	}
}

func (p *tab) visit(url string) {
	p.Helper()
	p.run(`window.requests = 0`)
	p.call("Page.navigate", object{"url": url}, nil)
	p.await(`window.requests > 0`)
}

// run returns the value of a script's last expression.
func (p *tab) run(script string) any {
	p.Helper()
	var answer struct {
		Result           struct{ Value any }
		ExceptionDetails json.RawMessage
	}
	p.call("Runtime.evaluate", object{"expression": script, "returnByValue": true}, &answer)
	if answer.ExceptionDetails != nil {
		p.Fatalf("%s: %s", script, answer.ExceptionDetails)
	}
	return answer.Result.Value
}

func (p *tab) expect(script string, want any) {
	p.Helper()
	if got := p.run(script); got != want {
		p.Errorf("%s is %#v, want %#v", script, got, want)
	}
}

func (p *tab) await(condition string) {
	p.Helper()
	harness.Eventually(p, condition, func() bool { return p.run(condition) == true })
}

// awaitRefresh returns when the answer to a new request is on the screen, which is before the one after it begins.
func (p *tab) awaitRefresh() {
	p.Helper()
	p.run(`window.awaited = requests + 2`)
	p.await(`requests >= awaited`)
}

// press types one character.
func (p *tab) press(key string) {
	p.call("Input.dispatchKeyEvent", object{"type": "keyDown", "key": key, "text": key}, nil)
	p.call("Input.dispatchKeyEvent", object{"type": "keyUp", "key": key}, nil)
}

// click uses the mouse on the element that a script returns.
func (p *tab) click(element string) {
	p.Helper()
	at := p.run(`{ const e = ` + element + `; e.scrollIntoView({block: "center"}); const box = e.getClientRects()[0]; [box.x + 20, box.y + 8] }`).([]any)
	for _, kind := range []string{"mousePressed", "mouseReleased"} {
		p.call("Input.dispatchMouseEvent", object{"type": kind, "x": at[0], "y": at[1], "button": "left", "clickCount": 1}, nil)
	}
}
