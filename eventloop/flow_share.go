package eventloop

import (
	"slices"

	"github.com/caddy-ioloop/ioloop/eventloop/internal/sys"
)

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
func (f *Flow) CloseRead() {
	if !f.dialled {
		f.home.unlist(f)
	}
}

func (h *flowHost) ResortHeld() {
	f := (*Flow)(h)
	claim, alone, first := f.claimer(), !f.life.listed, true
	if claim == nil && !alone {
		return
	}
	f.sortHeld(true, func(datagram []byte) ([]byte, bool) {
		mine := first || !alone && claim(datagram) != NotMine
		first = false
		return datagram, mine
	})
}

// sortHeld keeps what sort returns of the held datagrams that it says are the flow's own, and hands the others out again.
func (f *Flow) sortHeld(unwrapped bool, sort func(datagram []byte) (kept []byte, mine bool)) {
	if !f.holding() {
		return
	}
	var own, others datagramQueue
	for datagram := range f.rare.held.all {
		f.bytesIn -= int64(len(datagram))
		if kept, mine := sort(datagram); mine {
			own.push(kept)
			f.bytesIn += int64(len(kept))
		} else {
			others.push(datagram)
		}
	}
	own.firstShown = f.rare.held.firstShown
	f.rare.held.clear()
	f.rare.held = own
	if others.empty() {
		return
	}
	r := &resorted{home: f.home, path: f.path, control: f.rare.control, datagrams: others, alone: !f.life.listed}
	if unwrapped {
		r.header = f.rare.header
	}
	f.home.loop.ready.Push(r)
}

// resorted is the task that hands such datagrams out again.
type resorted struct {
	home      *DatagramSocket
	path      sys.Path
	control   []byte
	header    []byte // that was taken off each
	datagrams datagramQueue
	alone     bool
}

func (r *resorted) blame() (Owner, any) { return nil, r.home.accept }

func (r *resorted) run() {
	const share = 64
	for n := 0; !r.datagrams.empty(); n++ {
		if n == share {
			r.home.loop.ready.Push(r)
			return
		}
		r.datagrams.popWith(func(datagram []byte) {
			if r.header != nil {
				datagram = slices.Concat(r.header, datagram)
			}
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

func (h *flowHost) Siblings() (others []*Flow) {
	f := (*Flow)(h)
	if f.dialled {
		return nil
	}
	for other := f.home.flows[f.key()]; other != nil; other = other.life.next {
		if other != f && other.path == f.path && other.client() == f.client() {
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
func (s *DatagramSocket) takers(takers []*Flow, path *sys.Path, client uint64, datagram []byte) (_ []*Flow, asked int) {
	for f := s.flows[hashPath(path)^client]; f != nil; f = f.life.next {
		if f.path != *path || f.client() != client {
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
