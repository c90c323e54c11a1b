//go:build interop

package handlers_test

import (
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

// runTornado runs a script with the server's port as its argument. Debian's own Python is the one that has Tornado.
func runTornado(t *testing.T, server *harness.Server, script string) string {
	t.Helper()
	python := harness.Program(t, "/usr/bin/python3", "python3-tornado")
	if harness.Command(t, python, "-c", "import tornado").Run() != nil {
		t.Fatal("this test needs Tornado: apt-get install python3-tornado")
	}
	output, err := harness.Command(t, python, "-c", script, harness.Port(server.Addr)).CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	return string(output)
}

func TestTornadosClientReadsItsAnswerInTwoParts(t *testing.T) {
	t.Parallel()
	got := runTornado(t, harness.Serve(t, "reverse_echo tornado"), `
import sys
from tornado.ioloop import IOLoop
from tornado.tcpclient import TCPClient

async def talk():
    stream = await TCPClient().connect("127.0.0.1", int(sys.argv[1]))
    await stream.write(b"hello world")
    for _ in range(2):
        print((await stream.read_bytes(20, partial=True)).decode())

IOLoop.current().run_sync(talk, timeout=60)
`)
	if want := "b'hello world'dlrow \nolleh\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestTornadoModeAgreesWithPythonsRepr(t *testing.T) {
	t.Parallel()
	got := runTornado(t, harness.Serve(t, "reverse_echo tornado"), `
import itertools, random, socket, sys

random.seed(1)
pieces = [bytes([b]) for b in range(256)]
pieces += [bytes(p) for p in itertools.product(b"'\"\\a\n", repeat=3)]
pieces += [random.randbytes(random.randint(1, 20)) for _ in range(619)]

connection = socket.create_connection(("127.0.0.1", int(sys.argv[1])), timeout=60)
answers = connection.makefile("rb")
for piece in pieces:
    connection.sendall(piece)
    want = repr(piece).encode() + piece[::-1]
    got = answers.read(len(want))
    assert got == want, (got, want)
print(len(pieces), "agree")
`)
	if want := "1000 agree\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
