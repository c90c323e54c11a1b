package eventloop

// A client is accepted only when there are two descriptors for it: its own, and a spare for its first dial.

type spareState uint8

const (
	noSpare       spareState = iota
	spareInAccept            // the accept callback has not said whether it is wanted
	spareKept
	spareLent // to a dial, which returns it if it fails

	untilUsed spareState = 1 << 7 // added to those two after ExpectDial(false)
)

// ExpectDial says whether a new client may yet need a dial. A listener accepts a client only if there is
// a spare descriptor for one, which the stream keeps until a dial that it owns has used it, or it closes.
//
// After ExpectDial(false), the stream gives the spare up once it has a Receiver, is read or is written to. Until then it is
// taken to be waiting for its upstream. That call is made when the accept callback returns, unless it called ExpectDial(true).
func (s *Stream) ExpectDial(expected bool) {
	if s.spare == spareInAccept {
		s.spare = spareKept
	}
	s.spare &^= untilUsed
	if !expected && s.spare != noSpare {
		s.spare |= untilUsed
	}
	if s.receiver != nil {
		s.noteUse()
	}
}

func (s *Stream) noteUse() {
	if s.spare&untilUsed != 0 {
		s.dropSpare()
	}
}

func (s *Stream) dropSpare() {
	if s.lendSpare() {
		descriptors.Release(1)
	}
	s.spare = noSpare
}

// lendSpare reports whether the stream, which may be nil, had one.
func (s *Stream) lendSpare() bool {
	if s == nil || s.spare != spareInAccept && s.spare&^untilUsed != spareKept {
		return false
	}
	s.spare = spareLent | s.spare&untilUsed
	descriptors.AddSpares(-1)
	return true
}

// returnSpare undoes lendSpare, and reports whether the stream still wanted it.
func (s *Stream) returnSpare() bool {
	if s == nil || s.spare&^untilUsed != spareLent {
		return false
	}
	s.spare = spareKept | s.spare&untilUsed
	descriptors.AddSpares(1)
	return true
}

// releaseDescriptors follows the close of the stream's socket.
func (s *Stream) releaseDescriptors() {
	s.dropSpare()
	descriptors.ReleaseFor(1, s.taken)
}

// asStream lets a dial that a Future or a coroutine owns find the stream that it is for.
func (f *Future[T]) asStream() *Stream  { return streamOf(f.owner) }
func (co *Coroutine) asStream() *Stream { return streamOf(co.future) }
