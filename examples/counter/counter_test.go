//go:build linux

package counter

import (
	"testing"

	"github.com/caddy-ioloop/ioloop/layer4/layer4test"
)

func TestEachDatagramIsAnsweredWithItsNumber(t *testing.T) {
	conn, answer := layer4test.DialUDP(t, "counter"), make([]byte, 100)
	for _, want := range []string{"1", "2"} {
		conn.Write([]byte("hello"))
		if n, err := conn.Read(answer); err != nil || string(answer[:n]) != want {
			t.Errorf("got %q, %v; want %s", answer[:n], err, want)
		}
	}
}
