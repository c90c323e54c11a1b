package server

import (
	"maps"
	"os"
	"slices"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/handover"
	"github.com/caddy-ioloop/ioloop/internal/loophost"
)

// Traffic is the bytes from an upstream, and to it.
type Traffic struct{ In, Out int64 }

// relayQuestions are what the process in charge asks old ones about their connections to upstreams.
type relayQuestions struct {
	dialled handover.Message[loophost.Peer, bool]
	traffic handover.Message[struct{}, map[string]Traffic]
}

func (p *Process) answerAboutRelays() {
	p.askRelays.dialled = handover.Handle(p.exchange, "dialled", func(peer loophost.Peer, _ []int) bool { return p.ownDialled(peer) })
	p.askRelays.traffic = handover.Handle(p.exchange, "traffic", func(struct{}, []int) map[string]Traffic { return p.ownTraffic() })
}

// Dialled reports whether a site's peer, whose request has just come, may be one of our own connections
// to an upstream, or an old process's. It must not be called from a loop.
func (p *Process) Dialled(peer loophost.Peer) bool {
	return p.ownDialled(peer) || slices.Contains(slices.Collect(maps.Values(p.askRelays.dialled.AskOld(peer))), true)
}

// ownDialled passes over a loop that was stuck already, which cannot have sent the request.
func (p *Process) ownDialled(peer loophost.Peer) bool {
	if peer.Path != "" && peer.PID != os.Getpid() && peer.PID != loophost.AnyProcess {
		return false
	}
	for _, w := range slices.DeleteFunc(slices.Clone(p.allWorkers()), (*Worker).isStuck) {
		var found bool
		done := make(chan struct{})
		w.loop.Post(func() {
			w.loop.Host().FindDialled(peer, func(answer bool) {
				found = answer
				close(done)
			})
		})
		if !w.await(done) || found {
			return true
		}
	}
	return false
}

// OpenTraffic returns, by upstream, what the open connections have moved, those of old
// processes too. An upstream's own counters get that at the close. It must not be called from a loop.
func (p *Process) OpenTraffic() map[string]Traffic {
	all := p.ownTraffic()
	for _, theirs := range p.askRelays.traffic.AskOld(struct{}{}) {
		for address, t := range theirs {
			all[address] = all[address].plus(t)
		}
	}
	return all
}

func (p *Process) ownTraffic() map[string]Traffic {
	all := map[string]Traffic{}
	for _, w := range p.allWorkers() {
		w.eachConn(func(c client) {
			if address := c.known().Upstream(); address != "" {
				all[address] = all[address].plus(trafficOf(c))
			}
		})
	}
	return all
}

// trafficOf prefers the upstream's own stream, since TLS and headers make the client's bytes differ.
func trafficOf(c client) Traffic {
	stream, isStream := c.Socket().(*eventloop.Stream)
	if !isStream {
		return Traffic{In: c.BytesOut(), Out: c.BytesIn()}
	}
	upstream := stream.Loop().Host().RelayedTo(stream)
	if upstream == nil || upstream.Closed() {
		return Traffic{}
	}
	return Traffic{In: upstream.BytesIn(), Out: upstream.BytesOut()}
}

func (t Traffic) plus(other Traffic) Traffic { return Traffic{t.In + other.In, t.Out + other.Out} }
