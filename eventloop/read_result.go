package eventloop

// A readResult is the Future of a read. Its bytes are a loan from the stream's input.
// Those that have not been taken form a stack, whose top is the stream's lastRead.
type readResult struct {
	Future[[]byte]
	stream    *Stream
	lent      []byte
	earlier   *readResult
	cancelled bool
}

func (r *readResult) deliver(result, into []byte) {
	if into == nil {
		fresh := make([]byte, len(result))
		copy(fresh, result) // next to make, which then need not clear it
		r.lent = fresh
	} else {
		r.lent = into[:copy(into, result)]
	}
	rare := r.stream.extra()
	r.earlier, rare.lastRead = rare.lastRead, r
	r.lend(r.lent, r)
}

// seen also ends the earlier loans, whose bytes would come back out of order.
func (r *readResult) seen() {
	r.earlier = nil
	if r.stream.rare.lastRead == r {
		r.stream.rare.lastRead = nil
	}
}

// giveBack returns the bytes to the front of the input, once those of all later reads are back.
func (r *readResult) giveBack() {
	r.cancelled = true
	s := r.stream
	for last := s.rare.lastRead; last != nil && last.cancelled && s.state == open; last = s.rare.lastRead {
		s.in.Prepend(last.lent)
		s.rare.lastRead, last.earlier = last.earlier, nil
		if pending, reading := s.receiver.(*read); reading {
			pending.searched = 0
		}
		s.unseen = true
		s.wake()
	}
}

// endLoans comes before a Receiver is given input, after which no read's bytes can come back in order.
func (s *Stream) endLoans() {
	if _, reading := s.receiver.(*read); !reading && s.listening() {
		s.rare.lastRead = nil
	}
}
