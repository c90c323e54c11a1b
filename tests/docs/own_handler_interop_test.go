//go:build interop

package docs_test

import (
	"bufio"
	"cmp"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func TestAHandlerFromAnotherModuleIsBuiltInAndServesAsTheGuideSays(t *testing.T) {
	t.Parallel()
	guide, address := handlerGuide(t), harness.FreeAddr(t)
	command := strings.Fields(strings.ReplaceAll(regexp.MustCompile("(?s)```sh\n(.*?)```").FindStringSubmatch(guide)[1], "\\\n", ""))
	binary := filepath.Join(t.TempDir(), "caddy")
	build := harness.Command(t, command[0], append(command[1:], "--with", "example.com/pubsub@v0.0.0=./examples/pubsub", "--output", binary)...)
	build.Dir = harness.Root()
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}

	t.Run("pubsub", func(t *testing.T) { servesRedisCLI(t, binary) })

	caddyfile := regexp.MustCompile("(?s)```text\n({.*?)```").FindStringSubmatch(guide)[1]
	harness.StartBinary(t, binary, strings.ReplaceAll(caddyfile, "127.0.0.1:9000", address))

	client := harness.Dial(t, address)
	client.Dribble("hello\r\n")
	client.Expect("> HELLO\r\n")
	client.Send("one\ntwo")
	client.HalfClose()
	client.Expect("> ONE\n> TWO")
	client.ExpectEOF()

	rambler := harness.Dial(t, address)
	rambler.Send(strings.Repeat("a", 1024))
	rambler.ExpectReset()
}

// servesRedisCLI has a subscriber on each of four loops from before a reload, and as many from after it.
func servesRedisCLI(t *testing.T, binary string) {
	redisCLI, address := harness.Program(t, "redis-cli", "redis-tools"), harness.FreeAddr(t)
	config := strings.ReplaceAll(harness.ReadFile(t, filepath.Join(harness.Root(), "examples", "pubsub", "Caddyfile")), "127.0.0.1:6379", address)
	caddy := harness.StartBinary(t, binary, config)

	var subscribers []*bufio.Scanner
	expect := func(subscriber *bufio.Scanner, lines ...string) {
		for _, want := range lines {
			if !subscriber.Scan() || subscriber.Text() != want {
				t.Fatalf("redis-cli printed %q, want %q", subscriber.Text(), want)
			}
		}
	}
	for i := range 8 {
		if i == 4 {
			caddy.Reload(strings.Replace(config, "pubsub", "idle_timeout 1h\npubsub", 1))
		}
		command := harness.Command(t, redisCLI, "-u", "redis://"+address, "subscribe", "news")
		output, err := command.StdoutPipe()
		if err = cmp.Or(err, command.Start()); err != nil {
			t.Fatal(err)
		}
		defer command.Wait()
		defer command.Process.Kill()
		subscribers = append(subscribers, bufio.NewScanner(output))
		expect(subscribers[i], "subscribe", "news", "1")
	}

	if got, err := harness.Command(t, redisCLI, "-u", "redis://"+address, "publish", "news", "good day").Output(); string(got) != "8\n" {
		t.Fatalf("publish printed %q, %v", got, err)
	}
	for _, subscriber := range subscribers {
		expect(subscriber, "message", "news", "good day")
	}
}
