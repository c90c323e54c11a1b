//go:build linux

package mqtt

import (
	"testing"

	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/layer4test"
)

const (
	connect3 = "\x10\x10\x00\x04MQTT\x04\x02\x00\x3c\x00\x04pump"
	connect5 = "\x10\x14\x00\x04MQTT\x05\x02\x00\x3c\x03\x21\x00\x14\x00\x04lamp"
)

func TestOnlyTheNamedClientMatches(t *testing.T) {
	for input, want := range map[string]layer4.Verdict{
		connect3:       layer4.Yes,
		connect3[:9]:   layer4.NeedMore,
		connect5:       layer4.No,
		"GET / HTTP/1": layer4.No,
	} {
		if got := layer4test.Match(t, "mqtt {\n client_id pump \n}", input); got != want {
			t.Errorf("%q: got %v, want %v", input, got, want)
		}
	}
}

func TestTheClientIDIsAPlaceholderAndNoInputIsConsumed(t *testing.T) {
	got := layer4test.NewServer(t, "@any mqtt\nroute @any {\n}").RunEveryCut(connect5)
	if id, err := got.Expand("{mqtt.client_id}"); id != "lamp" || got.Rest != connect5 {
		t.Errorf("got the id %q, %v, and %v", id, err, got)
	}
}

func FuzzTheVerdictIsTheSameHoweverInputIsCut(f *testing.F) {
	for _, seed := range []string{connect3, connect5, "\x10\x00", "\x10\xff\xff\xff\x7f", "\x10\x0b\x00\x04MQTT\x05\x02\x00\x3c\x7f"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, input string) { layer4test.Match(t, "mqtt", input) })
}
