package httpclient

import (
	"compress/gzip"
	"errors"
	"io"
	"iter"

	"github.com/caddy-ioloop/ioloop/eventloop"
)

// inflateStep bounds the output of one step, as the decoder's small buffer bounds its input.
const inflateStep = 32 << 10

func isGzip(coding string) bool { return sameName(coding, "gzip") || sameName(coding, "x-gzip") }

// An inflater undoes gzip, one step a turn. compress/gzip pulls its input and
// cannot be resumed, so it runs as a coroutine, which yields a piece of output,
// or nothing to let the loop run.
type inflater struct {
	exchange *exchange
	next     func() ([]byte, bool)
	stop     func()
	yield    func([]byte) bool

	input  []byte // what the decoder has yet to read, in buffer
	buffer []byte
	total  int64 // of input
	ended  bool
	err    error
}

func newInflater(x *exchange) *inflater {
	f := &inflater{exchange: x}
	f.next, f.stop = iter.Pull(f.run)
	return f
}

// feed pauses the connection until the piece has been used up.
func (f *inflater) feed(piece []byte) {
	x := f.exchange
	f.total += int64(len(piece))
	if f.total > x.request.MaxBody {
		x.result.SetError(x.tooLarge())
		return
	}
	f.buffer = append(f.buffer[:0], piece...)
	f.input = f.buffer
	x.pause()
	f.stepSoon()
}

func (f *inflater) end() {
	f.ended = true
	f.stepSoon()
}

func (f *inflater) stepSoon() { eventloop.CallSoon(f.exchange.result, f.step) }

func (f *inflater) step() {
	x := f.exchange
	piece, running := f.next()
	switch {
	case !running && f.err != nil:
		x.result.SetError(badResponse("its gzip is broken: %v", f.err))
	case !running:
		x.result.SetResult(x.response)
	case len(piece) > 0:
		if wait := x.deliver(piece); wait != nil {
			x.await(wait, f.stepSoon)
		} else {
			f.stepSoon()
		}
	case len(f.input) > 0:
		f.stepSoon()
	default:
		x.resume()
	}
}

// run is the coroutine.
func (f *inflater) run(yield func([]byte) bool) {
	f.yield = yield
	decoder, err := gzip.NewReader(f)
	output := make([]byte, inflateStep)
	for err == nil {
		var n int
		n, err = decoder.Read(output)
		if n > 0 && !yield(output[:n]) {
			return
		}
	}
	if !errors.Is(err, io.EOF) {
		f.err = err
	}
}

// Read gives the decoder its input, and then lets the loop run before it gives more.
func (f *inflater) Read(p []byte) (int, error) {
	for waited := len(f.input) == len(f.buffer); !waited || len(f.input) == 0; waited = true {
		if len(f.input) == 0 && f.ended {
			return 0, io.EOF
		}
		if !f.yield(nil) {
			return 0, eventloop.ErrCanceled
		}
	}
	n := copy(p, f.input)
	f.input = f.input[n:]
	return n, nil
}
