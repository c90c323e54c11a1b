package eventloop

const maxSpareDials = 64 // on a loop

// DialFunc is [Dialer.Dial] with done as the Future's callback. As nobody else has the Future, the loop
// uses its memory again, which would be two fifths of all that a proxied connection allocates.
func (dialer Dialer) DialFunc(owner Owner, network, address string, done func(*Stream, error)) {
	var d *dial
	if spare := &owner.Loop().dialled.spare; spare.Len() > 0 {
		d = spare.Pop()
	} else {
		d = newDial()
		d.onDone = d.finish
	}
	d.done = done
	d.start(dialer, owner, network, address)
	d.AddDoneCallback(d.onDone)
}

// finish runs after all that the dial's end has queued, so after a success only a lookup can still refer to it.
func (d *dial) finish(s *Stream, err error) {
	d.done(s, err)
	if spare := &d.loop.dialled.spare; err == nil && !d.lookedUp && spare.Len() < maxSpareDials {
		*d = dial{onDone: d.onDone, onTimeout: d.onTimeout}
		spare.Push(d)
	}
}
