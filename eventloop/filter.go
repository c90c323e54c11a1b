package eventloop

import (
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop/internal/buffer"
)

// A Filter sees, changes or delays one direction of a stream, whatever Receiver or
// relay uses the stream afterwards. Any of its functions may be nil. They run on the
// loop, and those of an output filter go on until a closed stream has sent its last byte.
type Filter struct {
	// Allow says how many bytes Data may be given next. It is asked only when there may
	// be some. If it allows none, it is asked again after wait, and the sender is held back.
	Allow func() (n int, wait time.Duration)

	// Data is given the next bytes, in pieces of any size, and returns what goes on in their
	// place: p, changed or not, or any other bytes, which are copied. p is valid until it returns.
	Data func(p []byte) []byte

	// End is called once if the direction ends in order, and returns the last bytes to go on.
	End func() []byte
}

// FilterInput passes further input through f, starting with what no Receiver has
// consumed. Filters and TLS apply in the order in which they were added: a filter
// that is added after a handshake sees plaintext. Input is not spliced until
// remove is called, after which it goes on unchanged.
func (s *Stream) FilterInput(f Filter) (remove func()) {
	in := &inputFilter{filter: s.newFilter(f)}
	if s.state == open {
		s.transport = in
		s.unread(&in.unread)
	}
	return func() { in.remove(s.wake) }
}

// FilterOutput passes what is written from now on through f, until remove is called. The filter
// that was added last sees it first. Output is not spliced meanwhile.
func (s *Stream) FilterOutput(f Filter) (remove func()) {
	out := &outputFilter{filter: s.newFilter(f), allowed: eagerSize}
	if s.takesOutput() {
		s.transport, out.filtered, s.out = out, s.out, buffer.Buffer{}
	}
	return func() { out.remove(s.flushLater) }
}

// filter is what the two directions have in common.
type filter struct {
	layer
	Filter
	filtered buffer.Buffer // what Data and End returned, until it is taken
	retry    *Timer        // while Allow allows nothing
}

func (s *Stream) newFilter(f Filter) filter { return filter{layer: layer{s.transport, s}, Filter: f} }

// allowance asks Allow, and has the loop call again when it is time to ask once more.
func (f *filter) allowance(again task) int {
	if f.Allow == nil {
		return readSize
	}
	n, wait := f.Allow()
	if l := f.stream.loop; n <= 0 && f.stream.state != closed {
		f.retry = CallLater(&l.internal, max(wait, time.Millisecond), func() {
			f.retry = nil
			l.ready.Push(again)
		})
	}
	return min(n, readSize)
}

func (f *filter) apply(p []byte) []byte {
	if f.Data == nil || len(p) == 0 {
		return p
	}
	return f.Data(p)
}

func (f *filter) finish() {
	if f.End != nil {
		f.filtered.Append(f.End())
	}
}

func (f *filter) remove(resume func()) {
	f.retry.Cancel()
	f.Filter, f.retry = Filter{}, nil
	resume()
}

func (f *filter) ignoresBytes() bool { return f.Allow == nil && f.Data == nil }

func (f *filter) active() bool { return !f.ignoresBytes() || f.End != nil }

func (f *filter) close() {
	f.remove(f.filtered.Release)
	f.transport.close()
}

type inputFilter struct {
	filter
	unread buffer.Buffer
	end    error // how the input ends, behind filtered
}

func (f *inputFilter) canReceive() bool {
	return f.filtered.Len() > 0 || f.end != nil || f.retry == nil && (f.unread.Len() > 0 || f.transport.canReceive())
}

func (f *inputFilter) receive(into []byte) (n int, err error) {
	if f.filtered.Len() == 0 && f.end == nil {
		allowed := min(f.allowance(f.stream), len(into))
		if allowed <= 0 {
			return 0, nil
		}
		n, f.end = receiveAfter(&f.unread, f.transport, into[:allowed])
		result := f.apply(into[:n:n])
		if len(result) > len(into) {
			f.filtered.Append(result[len(into):])
		}
		n = copy(into, result)
		if isEOF(f.end) {
			f.finish()
		}
	}
	n += f.filtered.Take(into[n:])
	if f.filtered.Len() > 0 {
		return n, nil
	}
	return n, f.end
}

func (f *inputFilter) close() {
	f.unread.Release()
	f.filter.close()
}

// An outputFilter is a task of its own, because Write must not run users' code.
type outputFilter struct {
	filter
	waiting buffer.Buffer
	allowed int // by the last Allow that allowed any
	output  outputState
	queued  bool
}

func (f *outputFilter) send(p []byte) int {
	f.waiting.Append(p)
	return len(p)
}

func (f *outputFilter) flush(last bool) {
	s := f.stream
	if last {
		f.output = max(f.output, ending)
	}
	s.sendFrom(&f.filtered, f.transport)
	f.transport.flush(f.output == outputEnded && f.filtered.Len() == 0)
	if f.unfinished() > 0 && f.retry == nil && !f.queued && !s.full && f.transport.held() == 0 {
		f.queued = true
		s.loop.ready.Push(f)
	}
}

// unfinished counts the call of End as a byte, so that the stream waits for it.
func (f *outputFilter) unfinished() int {
	if f.output == ending {
		return f.waiting.Len() + 1
	}
	return f.waiting.Len()
}

func (f *outputFilter) held() int { return f.unfinished() + f.filtered.Len() + f.transport.held() }

func (f *outputFilter) window() int {
	if f.Allow == nil {
		return f.transport.window()
	}
	return min(f.allowed, f.transport.window())
}

func (f *outputFilter) run() {
	s := f.stream
	f.queued = false
	if s.state == closed || s.broken() || f.retry != nil {
		return
	}
	if f.waiting.Len() > 0 {
		if allowed := f.allowance(f); allowed > 0 {
			f.allowed = max(allowed, eagerSize)
			n := f.waiting.Take(s.loop.readBuffer[:allowed])
			f.filtered.Append(f.apply(s.loop.readBuffer[:n:n]))
		}
	}
	if f.waiting.Len() == 0 && f.output == ending {
		f.output = outputEnded
		f.finish()
	}
	s.flush()
}

func (f *outputFilter) blame() (Owner, any) { return resetOnPanic{f.stream}, f.Data }

// resetOnPanic is for a panic after which the stream's output cannot be delivered.
type resetOnPanic struct{ *Stream }

func (r resetOnPanic) fail(err error) { r.Reset(CausePanic, err) }

func (f *outputFilter) close() {
	f.waiting.Release()
	f.filter.close()
}

// splicesInput reports whether input may go past the stream's layers.
func (s *Stream) splicesInput() bool {
	for t := range s.transports {
		if f, ok := t.(*inputFilter); ok && (!f.ignoresBytes() || f.unread.Len()+f.filtered.Len() > 0) {
			return false
		}
	}
	return s.fd != noSocket && s.tls() == nil
}

// splicesOutput reports whether output may go past the stream's layers.
func (s *Stream) splicesOutput() bool {
	for t := range s.transports {
		if f, ok := t.(*outputFilter); ok && !f.ignoresBytes() {
			return false
		}
	}
	return s.fd != noSocket && s.tls() == nil
}

// unconsumed returns a copy of all the input that has been read and not consumed, whether or not filters have seen it.
func (s *Stream) unconsumed() []byte {
	all := append([]byte(nil), s.in.Bytes()...)
	for t := range s.transports {
		if f, ok := t.(*inputFilter); ok {
			all = append(append(all, f.filtered.Bytes()...), f.unread.Bytes()...)
		}
	}
	return all
}
