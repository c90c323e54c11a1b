//go:build linux

package fleet

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"testing"

	_ "github.com/caddy-ioloop/ioloop/handlers/proxy"
	"github.com/caddy-ioloop/ioloop/layer4/layer4test"
)

// greeter returns the address of a server that sends a letter, and keeps each connection until its client closes it.
func greeter(t *testing.T, letter string) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				io.WriteString(conn, letter)
				io.Copy(io.Discard, conn)
			}()
		}
	}()
	return listener.Addr().String()
}

func TestClientsFillTheUpstreamsOfTheLastGoodAnswer(t *testing.T) {
	a, b, c := greeter(t, "a"), greeter(t, "b"), greeter(t, "c")
	asked, answers := make(chan bool), make(chan string)
	registry := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		select {
		case asked <- true:
		case <-t.Context().Done():
		}
		select {
		case answer := <-answers:
			io.WriteString(w, answer)
		case <-t.Context().Done():
		}
	}))
	t.Cleanup(registry.Close)
	server := layer4test.NewServer(t, fmt.Sprintf("proxy {\ndynamic poll %s {\ninterval 1ms\nmax_connections 100\n}\nlb_policy fill 2\n}", registry.URL))

	<-asked
	for _, step := range []struct{ answer, letters string }{
		{fmt.Sprintf("[%q, %q]", a, b), "aabbab"},
		{"not JSON", "ab"},
		{fmt.Sprintf("[%q]", c), "ccc"},
	} {
		answers <- step.answer
		<-asked // so the answer has been reported
		letters := make([]byte, len(step.letters))
		for i := range letters {
			server.Dial().Read(letters[i : i+1])
		}
		if string(letters) != step.letters {
			t.Errorf("after %s the clients went to %q, want %q", step.answer, letters, step.letters)
		}
	}
}

func TestTheGuideShowsThisCode(t *testing.T) {
	read := func(path string) string {
		content, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		return string(content)
	}
	blocks := regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatch(read("../../docs/writing-a-pool-module.md"), -1)
	for _, block := range blocks {
		if !strings.Contains(read("poll.go")+read("fill.go"), block[1]) {
			t.Errorf("the guide shows code that is not here:\n%s", block[1])
		}
	}
	if len(blocks) == 0 {
		t.Error("the guide has no code")
	}
}
