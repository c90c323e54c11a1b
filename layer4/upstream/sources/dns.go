// Package sources has the modules that find upstreams: dynamic a, srv and file.
package sources

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"sync"
	"time"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddy-ioloop/ioloop/internal/names"
	"github.com/caddy-ioloop/ioloop/internal/resolve"
	"github.com/caddy-ioloop/ioloop/internal/root"
	"github.com/caddy-ioloop/ioloop/internal/servername"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
	"github.com/caddy-ioloop/ioloop/layer4/upstream"
)

const dnsExamples = "write for example dynamic a app.internal 8080, or dynamic srv _app._tcp.internal"

// DNS is what the sources that follow a name have in common.
type DNS struct {
	// Name is the name to look up.
	Name string `json:"name,omitempty"`

	// Refresh is the time from one lookup to the next. Default: 5s.
	Refresh caddy.Duration `json:"refresh,omitempty"`

	// Hold is how long an upstream stays after the last answer that had it. Default: 0.
	Hold caddy.Duration `json:"hold,omitempty"`

	upstream.SourceOptions

	host  string
	cache *names.Cache
}

// read takes the line's arguments as the values of the named options.
func (d *DNS) read(l directive.Line, own directive.Options, argNames []string, args ...*string) error {
	if len(l.Args) > len(args) {
		return l.Errorf("has too many arguments; %s", dnsExamples)
	}
	own["refresh"], own["hold"] = directive.Duration(&d.Refresh), directive.OrOff(directive.Duration(&d.Hold))
	for i, arg := range args {
		if i < len(l.Args) {
			*arg = l.Args[i]
		} else {
			own[argNames[i]] = directive.String(arg)
		}
	}
	return d.ReadOptions(l, own)
}

func (d *DNS) provision(ctx caddy.Context, name string) error {
	if d.Refresh < 0 || d.Hold < 0 {
		return errors.New("refresh or hold is negative; write a value above 0, or leave it out")
	}
	host, err := layer4.ExpandGlobals(name)
	if err != nil {
		return err
	}
	if _, err := netip.ParseAddr(host); err == nil || !servername.IsHost(host) {
		return fmt.Errorf("%q is not a name to look up; %s", host, dnsExamples)
	}
	d.host, d.cache = strings.ToLower(host), names.Of(root.Of(ctx))
	return nil
}

// watch reports what list makes of each of the name's answers.
func (d *DNS) watch(ctx context.Context, q resolve.Query, list func(*resolve.Answer) []upstream.Found, report func([]upstream.Found, error)) {
	q.Host, q.Hold = d.host, time.Duration(d.Hold)
	q.Servers = resolve.Servers(strings.Join(d.NameServers(), " "))

	var lock sync.Mutex // for one report at a time, of the latest answer
	var w *resolve.Watch
	changed := func() {
		lock.Lock()
		defer lock.Unlock()
		switch a := w.Answer(); {
		case a == nil:
		case !a.Empty():
			report(list(a), nil)
		case resolve.IsNotFound(a.Err):
			report([]upstream.Found{}, a.Err)
		default:
			report(nil, a.Err)
		}
	}
	lock.Lock()
	w = d.cache.Watch(q, cmp.Or(time.Duration(d.Refresh), resolve.DefaultRefresh), changed)
	lock.Unlock()
	context.AfterFunc(ctx, w.Stop)
	changed()
}
