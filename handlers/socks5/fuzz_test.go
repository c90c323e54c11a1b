//go:build linux

package socks5

import (
	"fmt"
	"strings"
	"testing"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/layer4test"
)

// A dryRun dials nothing. It writes where the client has asked to go, and passes the connection on.
type dryRun struct{ Handler }

func init() { caddy.RegisterModule(new(dryRun)) }

func (*dryRun) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "ioloop.handlers.dry_run", New: func() caddy.Module { return new(dryRun) }}
}

func (*dryRun) Terminal() bool { return false }

func (d *dryRun) Handle(c *layer4.Conn) {
	d.negotiate(c, func(_ *negotiation, host string, port uint16) {
		c.WriteString(fmt.Sprintf("<%s %d>", host, port))
		c.Next()
	})
}

func FuzzNegotiationIsTheSameHoweverInputIsCut(f *testing.F) {
	const (
		open, guarded = "dry_run {\nallow_hosts *\n}", "dry_run {\ncredentials ann secret\n}"
		password      = "\x01\x03ann\x06secret"
		toName        = "\x05\x01\x00\x03\x06A.test\x01\xbb"
		nowhere       = "\x00\x01\x00\x00\x00\x00\x00\x00"
	)
	for _, seed := range []struct{ routes, in, want string }{
		{open, "\x05\x01\x00" + toName + "early", "\x05\x00<a.test 443>early"},
		{open, "\x05\x01\x00\x05\x01\x00\x01\xc0\x00\x02\x01\x00\x50", "\x05\x00<192.0.2.1 80>"},
		{open, "\x05\x01\x00\x05\x01\x00\x04\x20\x01\x0d\xb8" + strings.Repeat("\x00", 12) + "\x00\x50", "\x05\x00<2001:db8:: 80>"},
		{open, "\x05\x01\x00\x05\x01\x00\x03\x00\x00\x50", "\x05\x00\x05\x04" + nowhere},
		{open, "\x05\x01\x00\x05\x02" + toName[2:], "\x05\x00\x05\x07" + nowhere},
		{open, "\x05\x01\x00\x05\x01\x00\x09", "\x05\x00\x05\x08" + nowhere},
		{open, "\x05\x01\x00" + toName[:len(toName)-1], "\x05\x00"},
		{open, "\x04\x01\x00", ""},
		{guarded, "\x05\x02\x00\x02" + password + toName, "\x05\x02\x01\x00<a.test 443>"},
		{guarded, "\x05\x01\x02\x01\x03ann\x00" + toName, "\x05\x02\x01\x01"},
		{guarded, "\x05\x01\x00" + toName, "\x05\xff"},
	} {
		if got := layer4test.NewServer(f, seed.routes).Run(seed.in); got.Output != seed.want {
			f.Errorf("%q gives %v, want %q", seed.in, got, seed.want)
		}
		f.Add(seed.in)
	}
	f.Fuzz(func(t *testing.T, in string) {
		for _, routes := range []string{open, guarded} {
			got := layer4test.NewServer(t, routes).RunEveryCut(in)
			if !strings.HasSuffix(in, got.Rest) || got.Passed && routes == guarded && !strings.Contains(in, password) {
				t.Errorf("%q: got %v", routes, got)
			}
		}
	})
}
