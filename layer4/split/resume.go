package split

import (
	"net/netip"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/resume"
	"github.com/caddy-ioloop/ioloop/internal/root"
	"github.com/caddy-ioloop/ioloop/layer4"
)

func init() { resume.Register("split", new(saved)) }

// saved is a state on its way to another process. Each splitter's Resume calls Add.
type saved struct {
	Splitters [][]resume.State
	Upstream  netip.AddrPort
}

// Save implements resume.Part.
func (st *state) Save() (resume.State, []*eventloop.Flow) {
	all := &saved{Upstream: st.upstream}
	for _, ofOneSession := range st.splitters {
		var states []resume.State
		for _, splitter := range ofOneSession {
			part, ok := splitter.(resume.Part)
			if !ok {
				return nil, nil
			}
			state, _ := part.Save()
			states = append(states, state)
		}
		all.Splitters = append(all.Splitters, states)
	}
	return all, nil
}

// Resume implements resume.State. No session joins the result, just as none of a later config would.
func (all *saved) Resume(r *root.Root, s *layer4.Session, _ []*eventloop.Flow) error {
	st := begin(s)
	st.handler, st.upstream, st.splitters = st, all.Upstream, nil
	for _, states := range all.Splitters {
		st.splitters = append(st.splitters, nil)
		for _, state := range states {
			if err := state.Resume(r, s, nil); err != nil {
				return err
			}
		}
	}
	return nil
}
