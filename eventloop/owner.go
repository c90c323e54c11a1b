package eventloop

// An Owner is what pending work is done for: a [Loop], a [Stream], a [Future], a
// [Coroutine], or a type that embeds one. When a loop or a stream closes, or a
// Future or a coroutine is done, its timers and Futures are cancelled, and the
// listeners and streams opened for it are closed. Work given to an owner that
// has ended never starts.
type Owner interface {
	// Loop returns the loop that the owner is on.
	Loop() *Loop

	owned() *scope
	// fail ends the owner because one of its callbacks panicked.
	fail(err error)
}

// Loop returns l, which makes it an [Owner].
func (l *Loop) Loop() *Loop   { return l }
func (l *Loop) owned() *scope { return &l.root }
func (l *Loop) fail(error)    {}

// internalOwner owns the loop's own timers, which must run while it closes.
type internalOwner struct {
	scope
	loop *Loop
}

func (c *internalOwner) Loop() *Loop   { return c.loop }
func (c *internalOwner) owned() *scope { return &c.scope }
func (c *internalOwner) fail(error)    {}

// A dependent is something that has an owner.
type dependent interface {
	// ownerEnded must not run users' code. An owner ends well if it is closed in order, or has a result.
	ownerEnded(well bool)
}

// A scope lists an owner's dependents, newest first.
type scope struct {
	first *link
	ended bool
}

// A link is a dependent's place in a scope. It is part of the dependent, so owning allocates nothing.
type link struct {
	next      *link
	from      **link // the pointer that points here
	dependent dependent
}

// add reports whether the scope is still there to take d.
func (s *scope) add(l *link, d dependent) bool {
	if s.ended {
		return false
	}
	*l = link{next: s.first, from: &s.first, dependent: d}
	if l.next != nil {
		l.next.from = &l.next
	}
	s.first = l
	return true
}

func (l *link) remove() {
	if l.from == nil {
		return
	}
	*l.from = l.next
	if l.next != nil {
		l.next.from = l.from
	}
	*l = link{}
}

func (s *scope) end(well bool) {
	s.ended = true
	s.clear(well)
}

func (s *scope) clear(well bool) {
	for s.first != nil {
		d := s.first.dependent
		s.first.remove()
		d.ownerEnded(well)
	}
}

// whenEnded calls undo as owner ends, or at once if it has. It must not run users' code.
func whenEnded(owner Owner, undo func()) {
	c := &cleanup{undo: undo}
	if !owner.owned().add(&c.link, c) {
		undo()
	}
}

type cleanup struct {
	link link
	undo func()
}

func (c *cleanup) ownerEnded(bool) { c.undo() }
