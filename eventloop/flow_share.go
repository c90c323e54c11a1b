package eventloop

import "github.com/caddy-ioloop/ioloop/eventloop/internal/sys"

// maxFlowsOfPeer bounds the work that one datagram can cause.
const maxFlowsOfPeer = 32

// A Claim is a flow's answer to whether a datagram from its peer is for it.
type Claim uint8

// A stronger claim has a greater value.
const (
	NotMine   Claim = iota // if all say so, the datagram opens a new flow
	MaybeMine              // each that says so gets the datagram, unless one says Mine
	Mine                   // the oldest that says so gets the datagram alone
)

// Share lets the peer of an accepted flow have other flows beside it, for a protocol such as QUIC that carries
// several connections on one port. The loop asks claim about each later datagram. A flow with no claim says MaybeMine.
func (f *Flow) Share(claim func(datagram []byte) Claim) {
	f.extra().claim = claim
	f.home.recent = nil
}

// CloseRead ends an accepted flow's input, so that the peer's next datagram opens a new flow. It can still send.
func (f *Flow) CloseRead() { f.home.unlist(f) }

// ResortHeld applies Share and CloseRead to the held datagrams that came before those calls. It asks the claim about each
// but the first. Those that are not the flow's go to another, soon. After CloseRead each opens a flow that gets nothing else.
func (f *Flow) ResortHeld() {
	claim, alone := f.claimer(), !f.listed
	if !f.holding() || f.dialled || claim == nil && !alone {
		return
	}
	var mine, others DatagramQueue
	for datagram := range f.rare.held.All {
		if mine.Empty() || !alone && claim(datagram) != NotMine {
			mine.Push(datagram)
		} else {
			others.Push(datagram)
			f.bytesIn -= int64(len(datagram))
		}
	}
	mine.firstLent = f.rare.held.firstLent
	f.rare.held.Clear()
	f.rare.held = mine
	if !others.Empty() {
		f.home.loop.ready.Push(&resorted{home: f.home, path: f.path, control: f.rare.control, datagrams: others, alone: alone})
	}
}

// resorted is the task that hands such datagrams out again.
type resorted struct {
	home      *DatagramSocket
	path      sys.Path
	control   []byte
	datagrams DatagramQueue
	alone     bool
}

func (r *resorted) blame() (Owner, any) { return nil, r.home.accept }

func (r *resorted) run() {
	const share = 64
	for n := 0; !r.datagrams.Empty(); n++ {
		if n == share {
			r.home.loop.ready.Push(r)
			return
		}
		r.datagrams.PopWith(func(datagram []byte) {
			r.home.deliver(&sys.Message{Path: r.path, Data: datagram, Control: r.control, Segment: len(datagram)}, r)
		})
	}
}

func (r *resorted) dispatch(path *sys.Path, datagram []byte) {
	if r.alone {
		r.home.openFlow(path, datagram, false)
	} else {
		r.home.dispatch(path, datagram)
	}
}

// Siblings returns the peer's other flows that still take input, oldest first.
func (f *Flow) Siblings() (others []*Flow) {
	for other := f.home.flows[hashPath(&f.path)]; other != nil && !f.dialled; other = other.next {
		if other != f && other.path == f.path {
			others = append(others, other)
		}
	}
	return others
}

func (f *Flow) claimer() func([]byte) Claim {
	if f.rare == nil {
		return nil
	}
	return f.rare.claim
}

// takers appends the flows that are to get a datagram, and returns how many of the peer's it asked.
func (s *DatagramSocket) takers(takers []*Flow, path *sys.Path, datagram []byte) (_ []*Flow, asked int) {
	for f := s.flows[hashPath(path)]; f != nil; f = f.next {
		if f.path != *path {
			continue
		}
		asked++
		answer := MaybeMine
		if claim := f.claimer(); claim != nil {
			s.loop.datagrams.delivery.flow = f
			answer = claim(datagram)
		}
		switch answer {
		case Mine:
			return append(takers[:0], f), asked
		case MaybeMine:
			takers = append(takers, f)
		case NotMine:
		}
	}
	return takers, asked
}
