package sources

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddy-ioloop/ioloop/internal/filewatch"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
	"github.com/caddy-ioloop/ioloop/layer4/upstream"
)

func init() { caddy.RegisterModule(File{}) }

const (
	fileExample = "write for example dynamic file /etc/caddy/upstreams.txt"
	lineExample = "write for example 10.0.0.1:8080 weight=2 backup"
)

// File finds upstreams in a file, and follows it with no reload. Each line is: <address> [weight=<n>] [backup].
type File struct {
	// Path names the file. It may hold global placeholders.
	Path string `json:"path,omitempty"`

	upstream.SourceOptions

	path  string
	first []upstream.Found // as the config loaded
}

// CaddyModule implements caddy.Module.
func (File) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "ioloop.sources.file", New: func() caddy.Module { return new(File) }}
}

// UnmarshalCaddyfile reads:
//
//	dynamic file <path> {
//		<a source's options>
//	}
func (f *File) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	l := directive.Read(d)
	if len(l.Args) != 1 {
		return l.Errorf("takes one path; %s", fileExample)
	}
	f.Path = l.Args[0]
	return f.ReadOptions(l, nil)
}

// Provision implements caddy.Provisioner.
func (f *File) Provision(caddy.Context) (err error) {
	if f.Path == "" {
		return errors.New("needs a path; " + fileExample)
	}
	f.path, err = layer4.ExpandGlobals(f.Path)
	if err != nil {
		return err
	}
	content, err := filewatch.Read(f.path)
	if err != nil {
		return err
	}
	f.first, err = parseFile(f.path, content, 0)
	return err
}

func (f *File) String() string { return f.path }

// Watch implements upstream.Source.
func (f *File) Watch(ctx context.Context, report func([]upstream.Found, error)) {
	reported, size := false, len(f.first)
	load := func(content []byte) error {
		list, err := parseFile(f.path, content, size)
		if err == nil {
			reported, size = true, len(list)
			report(list, nil)
		}
		return err
	}
	w := filewatch.Follow(f.path, load, func(err error) {
		if !reported { // the file has gone bad since the config loaded
			reported = true
			report(slices.Clone(f.first), nil)
		}
		report(nil, err)
	})
	context.AfterFunc(ctx, w.Stop)
}

// parseFile makes room for about as many upstreams as are expected, since growing a long list would leave five times its size in garbage.
func parseFile(path string, content []byte, expected int) ([]upstream.Found, error) {
	type listed struct{ index, line int }
	list, seen, number := make([]upstream.Found, 0, expected), make(map[string]listed, expected), 0
	for line := range strings.Lines(filewatch.Text(content)) {
		number++
		line, _, _ = strings.Cut(line, "#")
		words := strings.Fields(strings.ReplaceAll(line, ",", " "))
		if len(words) == 0 {
			continue
		}
		found, err := parseLine(words)
		if err != nil {
			return nil, fmt.Errorf("%s:%d: %w", path, number, err)
		}
		earlier, repeated := seen[found.Address]
		switch {
		case !repeated:
			seen[found.Address] = listed{len(list), number}
			list = append(list, found)
		case list[earlier.index] != found:
			return nil, fmt.Errorf("%s:%d: %s is on line %d too, with other options; keep one", path, number, found.Address, earlier.line)
		}
	}
	if len(list) == 0 {
		return nil, fmt.Errorf("%s has no upstream; %s", path, lineExample)
	}
	return list, nil
}

func parseLine(words []string) (found upstream.Found, err error) {
	found.Address, err = upstream.CanonicalAddress(words[0])
	if err != nil {
		return found, err
	}
	host, _, _ := net.SplitHostPort(found.Address)
	if strings.Trim(host, "0123456789.") == "" && host != "" && net.ParseIP(host) == nil {
		return found, fmt.Errorf("%s is not an IP address; write four numbers from 0 to 255, with no leading zeros", host)
	}
	found.Weight = 1
	for _, word := range words[1:] {
		text, isWeight := strings.CutPrefix(strings.ToLower(word), "weight=")
		weight, err := strconv.Atoi(text)
		switch {
		case strings.EqualFold(word, "backup"):
			found.Backup = true
		case !isWeight:
			return found, fmt.Errorf("%.100q is not an option, and a line has one address; %s", word, lineExample)
		case err != nil || weight < 0 || weight > upstream.MaxWeight:
			return found, fmt.Errorf("%.100q is not a weight; write a number from 1 to %d, or 0 for no new clients", text, upstream.MaxWeight)
		case weight == 0:
			found.Weight = -1
		default:
			found.Weight = weight
		}
	}
	return found, nil
}
