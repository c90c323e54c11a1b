//go:build interop

package docs_test

import (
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
	build := harness.Command(t, command[0], append(command[1:], "--output", binary)...)
	build.Dir = harness.Root()
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}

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
	rambler.ExpectEOF()
}
