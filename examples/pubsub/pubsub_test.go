package pubsub

import (
	"fmt"
	"io"
	"net"
	"strings"
	"testing"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/layer4/layer4test"
)

func say(t *testing.T, conn net.Conn, command, want string) {
	t.Helper()
	fmt.Fprint(conn, command)
	got := make([]byte, len(want))
	if _, err := io.ReadFull(conn, got); err != nil || string(got) != want {
		t.Fatalf("%.50q: got %.100q, %v; want %.100q", command, got, err, want)
	}
}

func subscriber(t *testing.T, server *layer4test.Server, channel string) net.Conn {
	conn := server.Dial()
	say(t, conn, "SUBSCRIBE "+channel+"\r\n", fmt.Sprintf("*3\r\n$9\r\nsubscribe\r\n$%d\r\n%s\r\n:1\r\n", len(channel), channel))
	return conn
}

func TestCommandsAreAnsweredHoweverTheyAreCut(t *testing.T) {
	server := layer4test.NewServer(t, "pubsub")
	got := server.RunEveryCut("ping\r\n\r\n*2\r\n$4\r\nPING\r\n$2\r\nhi\r\npublish a b\nQUIT\r\nping\r\n")
	if got.Output != "+PONG\r\n$2\r\nhi\r\n:0\r\n+OK\r\n" || got.Cause != eventloop.CauseDone {
		t.Errorf("got %v", got)
	}
	for _, bad := range []string{"*x\r\n", "*1\r\n$9999999\r\n", "*1\r\n$1\r\nabc\r\n", "*1\r\n\n", strings.Repeat("a", 5000)} {
		if got := server.Run(bad); got.Output != "-ERR protocol error\r\n" || got.Cause != eventloop.CauseHandlerError {
			t.Errorf("%.20q gave %v", bad, got)
		}
	}
}

func TestMessagesReachSubscribersOnOtherLoopsAndOfOtherConfigsInOrder(t *testing.T) {
	before, after := layer4test.NewServer(t, "pubsub"), layer4test.NewServer(t, "pubsub")
	subscribers := []net.Conn{subscriber(t, before, "news"), subscriber(t, before, "news"), subscriber(t, after, "news")}
	publisher := after.Dial()
	say(t, publisher, "PUBLISH news 1\r\nPUBLISH other x\r\nPUBLISH news 2\r\n", ":3\r\n:0\r\n:3\r\n")
	const event = "*3\r\n$7\r\nmessage\r\n$4\r\nnews\r\n$1\r\n"
	for _, conn := range subscribers {
		say(t, conn, "", event+"1\r\n"+event+"2\r\n")
		say(t, conn, "UNSUBSCRIBE\r\n", "*3\r\n$11\r\nunsubscribe\r\n$4\r\nnews\r\n:0\r\n")
	}
	say(t, publisher, "PUBLISH news 3\r\n", ":0\r\n")
}

func TestASubscriberThatDoesNotReadIsDropped(t *testing.T) {
	server := layer4test.NewServer(t, "pubsub")
	subscriber(t, server, "flood")
	publisher, answer := server.Dial(), make([]byte, 4)
	for sent := 0; string(answer) != ":0\r\n"; sent += 500_000 {
		fmt.Fprintf(publisher, "*3\r\n$7\r\nPUBLISH\r\n$5\r\nflood\r\n$500000\r\n%500000s\r\n", "")
		if _, err := io.ReadFull(publisher, answer); err != nil || sent > 2*maxBacklog {
			t.Fatalf("after %d bytes it is still subscribed: %v", sent, err)
		}
	}
}
