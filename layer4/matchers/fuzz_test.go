package matchers

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/firstbytes"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/layer4test"
)

// A udpOrigin tells a matcher only that its client sends datagrams.
type udpOrigin struct{ layer4.SessionOrigin }

func (udpOrigin) Socket() layer4.Socket { return new(eventloop.Flow) }

func FuzzWireGuard(f *testing.F) {
	for _, seed := range []string{firstbytes.WireGuard(1, 148), firstbytes.WireGuard(1, 149), firstbytes.WireGuard(2, 92), firstbytes.WireGuard(4, 32), "\x04"} {
		f.Add([]byte(seed))
	}
	session := layer4.Host{}.MakeSession(nil, 1, udpOrigin{})
	bare, marked := load(f, "wireguard"), load(f, "wireguard 0xFF770000")
	f.Fuzz(func(t *testing.T, datagram []byte) {
		initiation := len(datagram) == 148 && string(datagram[:4]) == "\x01\x00\x00\x00"
		transport := len(datagram) >= 32 && string(datagram[:4]) == "\x04\x00\x00\x00" && string(datagram[13:16]) == "\x00\x00\x00"
		want := verdictOf(initiation || transport)
		if got, onStream := bare.Match(&session.Client, datagram), bare.Match(newConn(), datagram); got != want || onStream != layer4.No {
			t.Errorf("got %v, want %v; on a stream, %v", got, want, onStream)
		}
		if len(datagram) >= 4 {
			changed := append(binary.LittleEndian.AppendUint32(nil, binary.LittleEndian.Uint32(datagram)^0xFF770000), datagram[4:]...)
			if got := marked.Match(&session.Client, changed); got != want {
				t.Errorf("with reserved bytes: got %v, want %v", got, want)
			}
		}
	})
}

// A clock reads nothing from its client, so its input is the config and the time.
func FuzzClockSplitsTheDayAtAnyTimeThatLoads(f *testing.F) {
	f.Add("12:00", "", uint32(12*3600))
	f.Add("02:30:00", "America/New_York", uint32((92*24+7)*3600)) // as its clocks go forward
	f.Add("9:15", "-03:30", uint32(0))
	f.Add("25:00", "Riga", uint32(1))
	f.Fuzz(func(t *testing.T, moment, zone string, seconds uint32) {
		if strings.Contains(moment+zone, "{") { // a placeholder could name any file
			t.Skip()
		}
		clock := func(c Clock) (layer4.Matcher, error) {
			text, _ := json.Marshal(map[string]Clock{"clock": c})
			return layer4test.LoadMatcher(t, string(text))
		}
		early, earlyErr := clock(Clock{Before: moment, Timezone: zone})
		late, lateErr := clock(Clock{After: moment, Timezone: zone})
		if earlyErr != nil || lateErr != nil {
			return
		}
		at, _ := parseTimeOfDay(moment)
		synctest.Test(t, func(t *testing.T) {
			time.Sleep(time.Duration(seconds) * time.Second)
			before, after := early.Match(newConn(), nil), late.Match(newConn(), nil)
			if both := before == layer4.Yes && after == layer4.Yes; both != (at == 0) || before != layer4.Yes && after != layer4.Yes {
				t.Errorf("at %v, before says %v and after says %v", time.Now(), before, after)
			}
		})
	})
}

func FuzzVarsRegexp(f *testing.F) {
	addSeeds(f)
	f.Add([]byte(firstbytes.Minecraft("DB7.test")))
	const groups = "{l4.regexp.0} {l4.regexp.db.1}"
	template, err := layer4.CompileTemplate(groups)
	if err != nil {
		f.Fatal(err)
	}
	matchers := map[string]layer4.Matcher{}
	for _, subject := range []string{"{l4.tls.server_name}", "{l4.http.host}", "{l4.minecraft.host}"} {
		matchers[subject] = load(f, fmt.Sprintf(`vars_regexp db %s ^(db|shop)\d*`, subject))
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		for subject, matcher := range matchers {
			atOnce, byBytes := newConn(), newConn()
			whole := matcher.Match(atOnce, input)
			cut, n := dribble(matcher, byBytes, input)
			wholeGroups, err := template.Expand(atOnce)
			if cutGroups, _ := template.Expand(byBytes); cut != whole || cutGroups != wholeGroups || (err == nil) != (whole == layer4.Yes) {
				t.Errorf("%s: %v with %q at once, but %v with %q after %d bytes", subject, whole, wholeGroups, cut, cutGroups, n)
			}
		}
	})
}
