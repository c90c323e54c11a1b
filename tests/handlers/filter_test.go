package handlers_test

import (
	"io"
	"strings"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func TestAThirdPartysFilterChangesBothDirectionsInFrontOfProxy(t *testing.T) {
	t.Parallel()
	harness.NeedTestModules(t)
	bulk := strings.Repeat("large enough to be spliced ", 100_000)
	harness.EachTransport(t, func(t *testing.T, transport harness.Transport) {
		upstream := harness.Listen(t, nil)
		client := transport.Serve(t, "@hello regexp ^hello 5\nroute @hello {\ntest_upper\nproxy "+upstream.Addr+"\n}").Dial()
		client.Send("hello, seen by a matcher")
		server := upstream.Accept()
		server.Expect("HELLO, SEEN BY A MATCHER")
		for _, way := range [][2]*harness.Conn{{client, server}, {server, client}} {
			sent := make(chan error, 1)
			go func() { _, err := io.WriteString(way[0], bulk); sent <- err }()
			way[1].Expect(strings.ToUpper(bulk))
			harness.Must(t, <-sent)
			way[0].HalfClose()
			way[1].ExpectEOF()
		}
	})
}
