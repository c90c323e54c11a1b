// Package reverseecho is the handler reverse_echo, which answers with what it was sent, backwards.
package reverseecho

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
)

const (
	modeBytes   = "bytes"
	modeLines   = "lines"
	modeTornado = "tornado"

	defaultPiece = 20
	defaultLine  = 64 << 10
	maxMaxBytes  = 1 << 30
	noExit       = "off"
)

var modes = []string{modeBytes, modeLines, modeTornado}

func init() { caddy.RegisterModule(new(Handler)) }

// Handler answers with what it was sent, backwards.
type Handler struct {
	// Mode is what gets reversed. "bytes", the default: pieces of what has arrived.
	// "lines": each line, by code point. "tornado": as bytes, with Python's repr of
	// each piece before its answer.
	Mode string `json:"mode,omitempty"`

	// MaxBytes is the size of a piece (default: 20), or of the longest line (default: 64 KiB).
	MaxBytes int `json:"max_bytes,omitempty"`

	// Exit is the word after whose answer the connection closes, or "off". Default: "exit".
	Exit string `json:"exit,omitempty"`
}

// CaddyModule implements caddy.Module.
func (*Handler) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "ioloop.handlers.reverse_echo", New: func() caddy.Module { return new(Handler) }}
}

// Provision implements caddy.Provisioner.
func (h *Handler) Provision(ctx caddy.Context) (err error) {
	if (h.MaxBytes != 0 || h.Exit != "") && layer4.NetworksOf(ctx) == layer4.Datagrams {
		return errors.New("max_bytes and exit are for streams, and each datagram is answered whole; remove them")
	}
	h.Mode = cmp.Or(h.Mode, modeBytes)
	h.Exit, err = layer4.ExpandGlobals(h.Exit)
	if err != nil {
		return fmt.Errorf("exit: %w", err)
	}
	h.Exit = strings.TrimSuffix(h.Exit, "\r") // which an environment file may leave
	if strings.EqualFold(h.Exit, noExit) {
		h.Exit = noExit
	}
	if h.Mode == modeLines {
		h.MaxBytes = cmp.Or(h.MaxBytes, defaultLine)
	}
	h.MaxBytes = cmp.Or(h.MaxBytes, defaultPiece)

	switch {
	case !slices.Contains(modes, h.Mode):
		return fmt.Errorf("%q is not a mode; %s", h.Mode, directive.Suggest(h.Mode, modes))
	case h.MaxBytes < 0 || h.MaxBytes > maxMaxBytes:
		return fmt.Errorf("max_bytes is %d; write a size from 1 to 1GiB", h.MaxBytes)
	case h.Exit != noExit && len(h.Exit) > h.MaxBytes:
		return fmt.Errorf("the exit word %q is longer than max_bytes, which is %d; change one of them", h.Exit, h.MaxBytes)
	}
	h.Exit = cmp.Or(h.Exit, "exit")
	return nil
}

// UnmarshalCaddyfile reads:
//
//	reverse_echo [bytes|lines|tornado] {
//		max_bytes <n>
//		exit <word>|off
//	}
func (h *Handler) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	line := directive.Read(d)
	h.Mode = strings.ToLower(strings.Join(line.Args, " "))
	if h.Mode != "" && !slices.Contains(modes, h.Mode) {
		return line.Errorf("%q is not a mode; %s", h.Mode, directive.Suggest(h.Mode, modes))
	}
	return line.Options(directive.Options{
		"max_bytes": directive.Size(&h.MaxBytes),
		"exit":      directive.String(&h.Exit),
	})
}

var (
	_ layer4.SessionHandler = (*Handler)(nil)
	_ layer4.Handler        = (*Handler)(nil)
	_ layer4.Terminal       = (*Handler)(nil)
	_ caddy.Provisioner     = (*Handler)(nil)
	_ caddyfile.Unmarshaler = (*Handler)(nil)
)
