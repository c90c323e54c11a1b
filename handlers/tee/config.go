// Package tee is the handler tee, which gives a copy of a client's bytes to other handlers.
package tee

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddy-ioloop/ioloop/internal/root"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
)

func init() { caddy.RegisterModule(new(Handler)) }

// Handler copies the client's input to branches, discards their replies, and passes the connection on.
type Handler struct {
	// BranchRaw are the handlers that get the copy. A branch ends at each one that keeps a connection, such as proxy.
	BranchRaw []json.RawMessage `json:"branch,omitempty" caddy:"namespace=ioloop.handlers inline_key=handler"`

	branches []*layer4.Router
	open     *layer4.PerLoop[*openBranches] // of all tees, through reloads
}

// CaddyModule implements caddy.Module.
func (*Handler) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "ioloop.handlers.tee", New: func() caddy.Module { return new(Handler) }}
}

// Provision implements caddy.Provisioner.
func (h *Handler) Provision(ctx caddy.Context) error {
	if len(h.BranchRaw) == 0 {
		return errors.New("has no handler; write for example proxy 10.0.0.9:80 in its block")
	}
	h.open = root.Get(root.Of(ctx), func(*root.Root) *layer4.PerLoop[*openBranches] { return new(layer4.PerLoop[*openBranches]) })
	start := 0
	for i, raw := range h.BranchRaw {
		if !endsBranch(raw) && i+1 < len(h.BranchRaw) {
			continue
		}
		branch := &layer4.Router{Routes: []*layer4.Route{{Name: "tee", HandlersRaw: h.BranchRaw[start : i+1]}}}
		if err := branch.Provision(ctx); err != nil {
			_, problem, _ := strings.Cut(err.Error(), ": ") // without the route's name
			return fmt.Errorf("branch %d: %s", len(h.branches)+1, problem)
		}
		h.branches, start = append(h.branches, branch), i+1
	}
	h.BranchRaw = nil
	return nil
}

func endsBranch(raw json.RawMessage) bool {
	var config struct{ Handler string }
	_ = json.Unmarshal(raw, &config) // the router reports what is wrong with it
	info, err := caddy.GetModule("ioloop.handlers." + config.Handler)
	if err != nil {
		return false
	}
	handler, ok := info.New().(layer4.Terminal)
	return ok && handler.Terminal()
}

// UnmarshalCaddyfile reads:
//
//	tee {
//		<handler>...
//	}
func (h *Handler) UnmarshalCaddyfile(d *caddyfile.Dispenser) (err error) {
	line := directive.Read(d)
	if len(line.Args) > 0 {
		return line.Errorf("takes no arguments; write tee { proxy %s }, on three lines", line.Args[len(line.Args)-1])
	}
	h.BranchRaw, err = layer4.ParseHandlers(line)
	return err
}

var (
	_ layer4.Handler        = (*Handler)(nil)
	_ caddy.Provisioner     = (*Handler)(nil)
	_ caddyfile.Unmarshaler = (*Handler)(nil)
)
