package limits

import (
	"cmp"
	"errors"
	"net/netip"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/caddy-ioloop/ioloop/internal/clock"
	"github.com/caddy-ioloop/ioloop/internal/loglimit"
	"github.com/caddy-ioloop/ioloop/layer4"
)

// ErrClientFull is why a client past max_connections_per_ip is refused.
var ErrClientFull = errors.New("the client has reached max_connections_per_ip")

var (
	errBanned     = errors.New("the client is banned, by ban_for")
	errClientRate = errors.New("the client has reached max_connection_rate_per_ip")
	errServerRate = errors.New("the server has reached max_connection_rate")
	errRouteRate  = errors.New("the route has reached max_connection_rate")
	errServerFull = errors.New("the server has reached max_connections")
	errRouteFull  = errors.New("the route has reached max_connections")
)

// Warning returns the log entry for a refusal, or nil if none is to be written. A ban is logged only when it begins.
func Warning(log *zap.Logger, why error) *zapcore.CheckedEntry {
	if errors.Is(why, errBanned) {
		return nil
	}
	return log.Check(zap.WarnLevel, why.Error())
}

// A Name is what a limit's counts are kept by, from config to config.
type Name struct {
	Server string
	Route  string // empty for the server's own limit
	Nth    int    // from 0, among those of its route
}

// A Limit is what a server or a route has counted, old processes' connections included. Any loop may use it.
type Limit struct {
	Open    Count
	Clients PerClient
	Young   YoungSessions

	name  Name
	rules atomic.Pointer[rules] // the newest config's
}

// rules are Options with what has been used of their rates. A nil one is off.
type rules struct {
	Options
	all *Limiter
	// With bans, datagrams have a rate of their own, or forged ones could get their victim's next connection banned.
	each, eachDatagram *ClientLimiter
	banned             *banned
	log                *zap.Logger
}

// Options returns those that are in force.
func (l *Limit) Options() *Options { return &l.rules.Load().Options }

// Set puts options in force. It keeps the bans, and what has been used of a rate that stays the same.
// Loops write to log, so it must not block.
func (l *Limit) Set(options Options, log *zap.Logger) {
	before := l.rules.Load()
	next := &rules{Options: options, log: log.With(loglimit.Topic("more clients are banned by ban_for than are logged"))}
	if options.Rate == before.Rate {
		next.all = before.all
	} else if options.Rate.Burst > 0 {
		next.all = &Limiter{Rate: options.Rate}
	}
	next.each = keptOrNew(before.each, options.RatePerIP)
	if options.BanFor > 0 {
		next.eachDatagram = keptOrNew(before.eachDatagram, options.RatePerIP)
		next.banned = cmp.Or(before.banned, new(banned))
	}
	l.rules.Store(next)
}

func keptOrNew(before *ClientLimiter, rate Rate) *ClientLimiter {
	switch {
	case rate.Burst == 0:
		return nil
	case before != nil && before.Rate == rate:
		return before
	}
	return &ClientLimiter{Rate: rate}
}

// A Kind says what a new client is, since not all can be banned.
type Kind uint8

// These are the kinds.
const (
	Connection Kind = iota
	Balancer        // a connection under the address of a load balancer, whose ban would shut out all its clients
	Datagram        // whose address may be forged
)

// KindOf returns the kind of a client. MayForward tells a load balancer by its address.
func KindOf(c *layer4.Client, socket layer4.Socket, mayForward func(peer netip.Addr) bool) Kind {
	peer := socket.RemoteAddr().Addr()
	switch {
	case c.IsDatagram():
		return Datagram
	case c.RemoteAddr().Addr().Unmap() == peer.Unmap() && mayForward(peer):
		return Balancer
	}
	return Connection
}

// CheckRates counts a new client against the rates, or says why it is refused. It asks the
// client's own first, so that a flood from one address takes nothing from the others.
func (l *Limit) CheckRates(client netip.Addr, kind Kind) error {
	r := l.rules.Load()
	if r.each == nil && r.all == nil {
		return nil
	}
	now := clock.Now()
	if key := KeyOf(client); key != 0 {
		if why := l.checkClientRate(r, key, kind, now); why != nil {
			return why
		}
	}
	switch {
	case r.all.Allow(now):
		return nil
	case l.name.Route == "":
		return errServerRate
	}
	return errRouteRate
}

func (l *Limit) checkClientRate(r *rules, client Key, kind Kind, now time.Duration) error {
	bans, rate := r.banned != nil && kind == Connection, r.each
	if kind == Datagram && r.eachDatagram != nil {
		rate = r.eachDatagram
	}
	switch {
	case bans && r.banned.has(client, now):
		return errBanned
	case rate.Allow(client, now):
		return nil
	case !bans:
		return errClientRate
	}
	isNew := r.banned.add(client, r.BanFor, now)
	if isNew {
		l.logBan(r, client)
	}
	return errBanned
}

func (l *Limit) logBan(r *rules, client Key) {
	fields := []zap.Field{zap.Stringer("client", client), zap.Duration("ban_for", r.BanFor), zap.String("server", l.name.Server)}
	if l.name.Route != "" {
		fields = append(fields, zap.String("route", l.name.Route))
	}
	r.log.Warn("a client has gone over max_connection_rate_per_ip, and is banned", fields...)
}

// ErrFull is why a client past max_connections is refused.
func (l *Limit) ErrFull() error {
	if l.name.Route == "" {
		return errServerFull
	}
	return errRouteFull
}

// acquire counts a client, or says why it is refused. It counts each address even with no
// limit for it, so that one which a reload adds is exact. A Unix socket's clients have the Key 0.
func (l *Limit) acquire(client Key) error {
	options := l.Options()
	if client != 0 && !l.Clients.Acquire(client, cmp.Or(options.MaxConnectionsPerIP, None)) {
		return ErrClientFull
	}
	if l.Open.Acquire(options.MaxConnections) {
		return nil
	}
	if client != 0 {
		l.Clients.Release(client)
	}
	return l.ErrFull()
}

func (l *Limit) release(client Key) {
	l.Open.Release()
	if client != 0 {
		l.Clients.Release(client)
	}
}
