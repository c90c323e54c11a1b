//go:build linux

package eventloop_test

import (
	"errors"
	"regexp"
	"testing"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/looptest"
)

const tooLong = 110 * time.Millisecond

func dawdle() { time.Sleep(tooLong) }

func dawdleInCoroutine(co *eventloop.Coroutine) (int, error) {
	eventloop.Sleep(co, 0).Await(co)
	dawdle()
	return 0, nil
}

// A dawdler hands the stream on, so it is no longer the Receiver when its time is up.
type dawdler struct{}

func (dawdler) OnData(s *eventloop.Stream, _ []byte) int { dawdle(); s.SetReceiver(echoing); return 0 }
func (dawdler) OnEOF(*eventloop.Stream, []byte)          {}
func (dawdler) done(struct{}, error)                     { dawdle() }

type lateDawdler struct{}

func (*lateDawdler) OnData(_ *eventloop.Stream, in []byte) int { return len(in) }
func (*lateDawdler) OnEOF(*eventloop.Stream, []byte)           { dawdle() }

func TestASlowCallbackIsReportedByTheUsersName(t *testing.T) {
	const place = ` \(.*slow_test\.go:\d+\)$`
	for name, c := range map[string]struct {
		start  func(*eventloop.Stream)
		origin string
	}{
		"CallSoon":  {func(s *eventloop.Stream) { eventloop.CallSoon(s, dawdle) }, `\.dawdle` + place},
		"CallEvery": {func(s *eventloop.Stream) { eventloop.CallEvery(s, time.Millisecond, dawdle) }, `\.dawdle` + place},
		"Post":      {func(s *eventloop.Stream) { s.Loop().Post(dawdle) }, `\.dawdle` + place},
		"coroutine": {func(s *eventloop.Stream) { eventloop.Go(s, dawdleInCoroutine) }, `\.dawdleInCoroutine` + place},
		"method":    {func(s *eventloop.Stream) { eventloop.Sleep(s, 0).AddDoneCallback(dawdler{}.done) }, `\.dawdler\.done$`},
		"OnData":    {func(s *eventloop.Stream) { s.SetReceiver(&dawdler{}) }, `\.dawdler\.OnData` + place},
		"OnEOF":     {func(s *eventloop.Stream) { s.SetReceiver(&lateDawdler{}) }, `\.\(\*lateDawdler\)\.OnEOF` + place},
	} {
		t.Run(name, func(t *testing.T) {
			origin, named := regexp.MustCompile(c.origin), make(chan time.Duration, 100)
			w := overTCP.accepted(t, looptest.StartWith(t, eventloop.Options{Report: func(err error) {
				t.Log(err)
				if slow, ok := errors.AsType[*eventloop.SlowCallbackError](err); ok && origin.MatchString(slow.Origin) {
					if ownerless := name == "Post" || name == "coroutine" || name == "method"; slow.Stream == nil && !ownerless {
						t.Error("the report does not name the stream")
					}
					named <- slow.Duration
				}
			}}))
			w.send([]byte("x"))
			succeed(t, w.endOutput())
			w.do(c.start)
			if took := looptest.Receive(t, named); took < tooLong {
				t.Errorf("the report says %v, for a callback that took %v", took, tooLong)
			}
		})
	}
}

func TestTimeInWhichTheLoopWasNotRunningCountsAgainstNoCallback(t *testing.T) {
	st := newStepper(t)
	for _, resume := range []func(){st.turn, st.loop.Close} {
		eventloop.CallSoon(st.loop, func() {})
		time.Sleep(3 * tooLong)
		resume()
	}
	for _, slow := range st.slow {
		if slow.Duration >= 3*tooLong {
			t.Error(slow)
		}
	}
}
