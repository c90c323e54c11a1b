package handlers_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func TestReverseEchoAnswers(t *testing.T) {
	t.Parallel()
	tests := []struct {
		name, handler, send, want string
		closes                    bool
	}{
		{"bytes", "reverse_echo", "hello world", "dlrow olleh", false},
		{"a newline is a byte", "reverse_echo", "ab\n", "\nba", false},
		{"pieces of 20", "reverse_echo", "0123456789abcdefghijXYZ", "jihgfedcba9876543210ZYX", false},
		{"pieces of max_bytes", "reverse_echo {\nmax_bytes 3\n}", "abcdefgh", "cbafedhg", false},
		{"exit", "reverse_echo", "exit", "tixe", true},
		{"exit with LF", "reverse_echo", "exit\n", "\ntixe", true},
		{"exit with CRLF", "reverse_echo", "exit\r\n", "\n\rtixe", true},
		{"more than exit", "reverse_echo", "exits", "stixe", false},
		{"nothing after exit", "reverse_echo {\nmax_bytes 4\n}", "abcdexitefgh", "dcbatixe", true},
		{"another exit word", "reverse_echo {\nexit bye\n}", "bye", "eyb", true},
		{"exit replaced", "reverse_echo {\nexit bye\n}", "exit", "tixe", false},
		{"exit word from a placeholder", "reverse_echo {\nexit {system.os}\n}", "linux", "xunil", true},
		{"exit off", "reverse_echo {\nexit off\n}", "off", "ffo", false},
		{"exit OFF", "reverse_echo {\nexit OFF\n}", "OFF", "FFO", false},
		{"lines keep their endings", "reverse_echo lines", "one\ntwo\r\n\n", "eno\nowt\r\n\n", false},
		{"lines by code point", "reverse_echo lines", "añ€😀\n", "😀€ña\n", false},
		{"lines that are not UTF-8", "reverse_echo lines", "a\xc3\xb1\xff\n", "\xff\xb1\xc3a\n", false},
		{"exit line", "reverse_echo lines", "ab\nexit\r\ncd\n", "ba\ntixe\r\n", true},
		{"longest line", "reverse_echo lines {\nmax_bytes 4\n}", "abcd\r\n", "dcba\r\n", false},
		{"line too long", "reverse_echo lines {\nmax_bytes 4\n}", "ab\nabcde\ncd\n", "ba\n", true},
		{"tornado", "reverse_echo tornado", "hello world", "b'hello world'dlrow olleh", false},
		{"tornado pieces", "reverse_echo tornado {\nmax_bytes 4\n}", "it's\x00\n", `b"it's"s'tib'\x00\n'` + "\n\x00", false},
		{"tornado exit", "reverse_echo tornado", "exit", "b'exit'tixe", true},
	}
	var servers strings.Builder
	addresses := make([]string, len(tests))
	for i, test := range tests {
		addresses[i] = harness.FreeAddr(t)
		fmt.Fprintf(&servers, "%s {\n%s\n}\n", addresses[i], test.handler)
	}
	harness.Start(t, harness.Appf("%s", &servers))

	for i, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			client := harness.Dial(t, addresses[i])
			client.Send(test.send)
			client.Expect(test.want)
			if !test.closes {
				client.Send("\n")
				client.ReceiveLine()
				client.HalfClose()
			}
			client.ExpectEOF()
		})
	}
}

func TestReverseEchoAnswersAnUnendedLineAtEOF(t *testing.T) {
	t.Parallel()
	harness.EachTransport(t, func(t *testing.T, transport harness.Transport) {
		client := transport.Serve(t, "reverse_echo lines").Dial()
		client.Dribble("añ€\r\nlast")
		client.Expect("€ña\r\n")
		client.HalfClose()
		client.Expect("tsal")
		client.ExpectEOF()
	})
}

func TestReverseEchoTakesLinesOfUpTo64KiB(t *testing.T) {
	t.Parallel()
	server := harness.Serve(t, "reverse_echo lines")
	filler := strings.Repeat("-", 64<<10-2)
	bystander, client := server.Dial(), server.Dial()

	client.Send("a" + filler + "z\n")
	client.Expect("z" + filler + "a\n")
	client.Send("a" + filler + "yz\n")
	client.ExpectEOF()

	harness.Must(t, harness.Exchange(bystander, "ab\n", "ba\n"))
}

func TestReverseEchoLogsWhyALongLineClosed(t *testing.T) {
	t.Parallel()
	address := harness.FreeAddr(t)
	caddy := harness.Start(t, harness.WithGlobalOptions("debug", harness.Appf("%s {\nreverse_echo lines {\nmax_bytes 2\n}\n}", address)))
	harness.Dial(t, address).Send("abc\n")
	caddy.WaitLog(`"cause":"too_large"`, "max_bytes")
}

func TestReverseEchoLosesNothingWithBothDirectionsBusy(t *testing.T) {
	t.Parallel()
	harness.EachTransport(t, func(t *testing.T, transport harness.Transport) {
		harness.Must(t, harness.Transfer(transport.Serve(t, harness.Mirror).Dial(), 8<<20, 1))
	})
}

func TestReverseEchoDeliversEveryAnswerBeforeExit(t *testing.T) {
	t.Parallel()
	harness.EachTransport(t, func(t *testing.T, transport harness.Transport) {
		client := transport.Serve(t, "reverse_echo lines").Dial()
		const lines = 200_000
		go client.Write([]byte(strings.Repeat("abcdefg\n", lines) + "exit\n" + strings.Repeat("unread\n", lines)))
		client.Expect(strings.Repeat("gfedcba\n", lines) + "tixe\n")
		client.ExpectClosed()
	})
}

// A byte that reaches a closed socket makes the kernel reset it, and drop what it has yet to send.
func TestAClientThatSendsAfterOurCloseStillGetsEveryAnswer(t *testing.T) {
	t.Parallel()
	const lines = 64 << 10 // more than the client's kernel takes, and less than ours
	server, want := harness.Serve(t, "reverse_echo lines"), strings.Repeat("gfedcba\n", lines)+"tixe\n"
	client := server.Dial()
	client.Send(strings.Repeat("abcdefg\n", lines) + "exit\n")
	server.WaitMetric(float64(len(want)), "bytes_total", `direction="out"`)

	client.Send("late\n")
	client.Expect(want)
	client.ExpectEOF()
}
