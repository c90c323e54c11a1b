// Package directive reads Caddyfile directives, with errors that say what to write instead.
//
//	func (h *Handler) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
//		return directive.Read(d).OnlyOptions(directive.Options{
//			"timeout":  directive.Duration(&h.Timeout),
//			"max_size": directive.Size(&h.MaxSize),
//		})
//	}
package directive

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
)

// A Line is a directive or an option: a name, its arguments, and perhaps a block of further lines.
type Line struct {
	Name string
	Args []string

	tokens caddyfile.Segment
}

// Read returns the directive that UnmarshalCaddyfile was given.
func Read(d *caddyfile.Dispenser) Line {
	d.Next()
	return newLine(d.NextSegment())
}

func newLine(tokens caddyfile.Segment) Line {
	d := caddyfile.NewDispenser(tokens)
	d.Next()
	return Line{Name: d.Val(), Args: d.RemainingArgs(), tokens: tokens}
}

// Block returns the lines of l's block. An empty block is the same as none.
func (l Line) Block() (lines []Line) {
	d := l.Dispenser()
	d.Next()
	d.RemainingArgs()
	for d.NextBlock(0) {
		lines = append(lines, newLine(d.NextSegment()))
	}
	return lines
}

// Rest returns the line that starts at l's first argument, which must exist: of `not tls`, `tls`.
func (l Line) Rest() Line { return newLine(l.tokens[1:]) }

// AsArgs returns l with its name as a first argument too, for a line that is all values.
func (l Line) AsArgs() Line { return newLine(append(l.tokens[:1:1], l.tokens...)) }

// RestOrBlock is for a line that takes one thing after its name, or several in a block.
func (l Line) RestOrBlock() []Line {
	if len(l.Args) > 0 {
		return []Line{l.Rest()}
	}
	return l.Block()
}

// Dispenser returns the line as Caddy's modules take it.
func (l Line) Dispenser() *caddyfile.Dispenser { return caddyfile.NewDispenser(l.tokens) }

// Errorf returns an error that names the line and gives its place.
func (l Line) Errorf(format string, args ...any) error {
	return fmt.Errorf("%s:%d: %s: %w", l.tokens[0].File, l.tokens[0].Line, l.Name, fmt.Errorf(format, args...))
}

// An Option reads one line of a block.
type Option func(Line) error

// Options are the lines that a block may hold, by name.
type Options map[string]Option

// Before returns the same options, each of which first calls f. It is for a feature that any of its options turns on.
func (o Options) Before(f func()) Options {
	wrapped := make(Options, len(o))
	for name, option := range o {
		wrapped[name] = func(l Line) error {
			f()
			return option(l)
		}
	}
	return wrapped
}

// Options reads each line of l's block with the option of that name.
func (l Line) Options(options Options) error {
	if err := l.CheckArgs(); err != nil {
		return err
	}
	for _, line := range l.Block() {
		option, known := options[line.Name]
		if !known {
			return line.Errorf("not an option of %s; %s", l.Name, Suggest(line.Name, slices.Collect(maps.Keys(options))))
		}
		if err := line.CheckArgs(); err != nil {
			return err
		}
		if err := option(line); err != nil {
			return err
		}
	}
	return nil
}

// OnlyOptions is Options for a line that takes no arguments.
func (l Line) OnlyOptions(options Options) error {
	if len(l.Args) > 0 {
		return l.Errorf("takes no arguments; remove %q", l.Args[0])
	}
	return l.Options(options)
}

// Bare returns an error if l has arguments or a block.
func (l Line) Bare() error {
	if err := l.NoBlock(); err != nil {
		return err
	}
	return l.OnlyOptions(nil)
}

// NoBlock returns an error if l has a block.
func (l Line) NoBlock() error {
	if block := l.Block(); len(block) > 0 {
		return l.Errorf("takes no block; remove %q", block[0].Name)
	}
	return nil
}

// Arg returns l's only argument. The example is for the error if there is not exactly one.
func (l Line) Arg(example string) (string, error) {
	if len(l.Args) != 1 {
		return "", l.Errorf("takes one value, not %d; write for example %s %s", len(l.Args), l.Name, example)
	}
	return l.Args[0], l.NoBlock()
}

// IsRouting reports whether a line of that name is one that only a block of routes can hold, apart from handlers.
func IsRouting(name string) bool {
	return name == "route" || name == "on_silence" || name == "matching_timeout" || strings.HasPrefix(name, "@")
}
