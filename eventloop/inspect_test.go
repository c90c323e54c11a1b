package eventloop

import (
	"flag"
	"math"
	"reflect"
	"testing"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop/internal/sys"
)

// What tests outside the package may see and set.

const (
	ReadSize  = readSize
	HighWater = highWater
	CutGrace  = cutGrace
)

// Held returns the size of the buffers that the stream holds.
func (s *Stream) Held() int {
	held := s.in.Cap() + s.out.Cap()
	for t := range s.transports {
		switch t := t.(type) {
		case *tlsLayer:
			held += t.lent.Cap() + t.unread.Cap() + t.unsent.Cap()
		case *inputFilter:
			held += t.unread.Cap() + t.filtered.Cap()
		case *outputFilter:
			held += t.waiting.Cap() + t.filtered.Cap()
		}
	}
	return held
}

func (s *Stream) HeldByCryptoTLS() (held int) {
	conn := reflect.ValueOf(s.tls().conn).Elem()
	for _, name := range []string{"rawInput", "smallInput", "hand"} {
		if field := reflect.Indirect(conn.FieldByName(name)); field.IsValid() {
			held += field.FieldByName("buf").Cap()
		}
	}
	return held
}

func (s *Stream) HoldsPipe() bool { return s.pipe() != nil }
func (s *Stream) Dialled() bool   { return s.origin == dialled }
func (s *Stream) Broken() bool    { return s.broken() }
func (s *Stream) Descriptor() int { return int(s.fd) }

func (l *Loop) OpenStreams() int                 { return l.streams }
func (l *Loop) RunningHandshakes() int           { return l.handshakes.Len() }
func (l *Loop) LimitHandshakes(limit int)        { l.handshakes.limit = limit }
func (l *Loop) SetAbortPatience(d time.Duration) { l.abortPatience = d }
func (l *Loop) RefusePipes()                     { l.pipes.retryAt = math.MaxInt64 }

// KeepSpentSockets stops the loop from closing them before it is closed itself.
func (l *Loop) KeepSpentSockets() { l.dialled.spent.closing = new(Timer) }

// RepeatLastEvent delivers the hang-up of a closed stream's socket, as if it had been polled earlier in this turn.
func (s *Stream) RepeatLastEvent(wasReset bool) {
	flags := sys.Readable | sys.Writable | sys.PeerClosed | sys.HungUp
	if wasReset {
		flags |= sys.Failed
	}
	w := s.loop.watched.at(s.slot).watcher
	w.notice(flags)
	w.run()
}

// HasNothingQueued reports whether the loop will sleep after this callback.
func (l *Loop) HasNothingQueued() bool { return l.ready.Len() == 0 }

func (s *Stream) OutputEnded() bool { return s.output != writable }

func (s *Stream) FlushAsIfWritable() {
	s.full = false
	s.flush()
}

// SeedChecks makes rapid run a fixed, short series, unless the command line says otherwise.
func SeedChecks(t *testing.T, checks string) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": checks, "rapid.nofailfile": "true"} {
		if option := flag.Lookup(name); option.Value.String() == option.DefValue {
			if err := option.Value.Set(value); err != nil {
				t.Fatal(err)
			}
			t.Cleanup(func() { _ = option.Value.Set(option.DefValue) })
		}
	}
}

// Posted returns how many tasks are in the inbox.
func (l *Loop) Posted() int {
	l.inbox.Lock()
	defer l.inbox.Unlock()
	return len(l.inbox.posted)
}

// MoveListeners does what the watchdog does for a loop that is stuck.
func (l *Loop) MoveListeners() { watchdog.moveListeners(l) }
