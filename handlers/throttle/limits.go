package throttle

import (
	"github.com/caddyserver/caddy/v2"

	"github.com/caddy-ioloop/ioloop/internal/root"
)

// settings are a handler's place and limits.
type settings struct {
	Server, Route                      string
	Read, Write, TotalRead, TotalWrite limit // zero for none
}

// limits are what a handler's clients keep of it.
type limits struct {
	settings
	read, write direction
	clients     *udpClients

	shared *sharedState
	keys   []any
}

// A direction is the limits on reading, or on writing. Either may be nil.
type direction struct {
	each  *limit
	total *bucket
}

// sharedState has the totals and the UDP clients by route and limit, so that they carry over a reload that changes neither.
type sharedState struct{ *caddy.UsagePool }

type totalKey struct {
	server, route string
	write         bool
	limit         limit
}

// newLimits returns limits that must be released.
func newLimits(r *root.Root, set settings) *limits {
	l := &limits{settings: set}
	l.shared = root.Get(r, func(*root.Root) *sharedState { return &sharedState{caddy.NewUsagePool()} })
	l.read = l.direction(&l.Read, &l.TotalRead, false)
	l.write = l.direction(&l.Write, &l.TotalWrite, true)
	l.clients = l.share(set, newUDPClients()).(*udpClients)
	return l
}

func (l *limits) direction(each, total *limit, write bool) (d direction) {
	if each.Rate > 0 {
		d.each = each
	}
	if total.Rate > 0 {
		d.total = l.share(totalKey{l.Server, l.Route, write, *total}, &bucket{limit: total}).(*bucket)
	}
	return d
}

func (l *limits) share(key, fresh any) any {
	value, _ := l.shared.LoadOrStore(key, fresh)
	l.keys = append(l.keys, key)
	return value
}

func (l *limits) release() {
	for _, key := range l.keys {
		_, _ = l.shared.Delete(key) // nothing here has a destructor to fail
	}
}
