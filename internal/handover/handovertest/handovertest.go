// Package handovertest takes the parts of two roots through an upgrade, within one test process.
package handovertest

import (
	"testing"

	"github.com/caddy-ioloop/ioloop/internal/handover"
	"github.com/caddy-ioloop/ioloop/internal/root"
)

// OldPID stands for the old process.
const OldPID = 1

// Upgrade replaces old with a new root, whose parts load makes. After it, report
// tells the new root what the old one has open, as an old process does a few times a second.
func Upgrade(t testing.TB, old *root.Root, load func(next *root.Root)) (report func()) {
	t.Helper()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	next := new(root.Root)
	from, to := handover.Of(old), handover.Of(next)
	from.Begin()
	parcel, err := from.Pack(OldPID)
	must(err)
	to.Unpack(parcel)
	load(next)
	must(to.Unreadable())

	pair, err := handover.Pair()
	must(err)
	connect := func(x *handover.Exchange, fd int) *handover.Link {
		conn, err := handover.Conn(fd)
		must(err)
		link := x.Connect(conn)
		t.Cleanup(link.Close)
		return link
	}
	to.AddOld(OldPID, connect(to, pair[0]))
	from.Follow(connect(from, pair[1]))
	from.Retire()
	to.TakeCharge()
	return func() { to.SetCounts(OldPID, from.OwnCounts()) }
}
