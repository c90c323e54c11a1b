package eventloop

// Prepend puts p in front of the input that no Receiver has consumed, as if it had arrived first.
// Do not call it from the stream's own OnData, which leaves input by not consuming it.
func (s *Stream) Prepend(p []byte) {
	s.loop.checkCaller()
	if s.loop.offering == s {
		panic("Prepend was called from the stream's own OnData")
	}
	if s.state == open && len(p) > 0 {
		s.in.Prepend(p)
		s.unseen = true
		s.wake()
	}
}
