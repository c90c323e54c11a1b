package matchers

import (
	"encoding/binary"
	"net/netip"
	"testing"

	"github.com/caddy-ioloop/ioloop/internal/firstbytes"
	"github.com/caddy-ioloop/ioloop/internal/quicwire"
)

var upstreamA, upstreamB = netip.MustParseAddrPort("192.0.2.1:443"), netip.MustParseAddrPort("192.0.2.2:443")

func TestIDKeepsItsFirstUpstreamUntilItsLastHolderLeaves(t *testing.T) {
	var table idTable
	id, packet := quicwire.NewID([]byte("12345")), []byte(firstbytes.Short("12345", "and the rest"))
	first, second := table.hold(id, new(quicHello), upstreamA), table.hold(id, new(quicHello), upstreamB)
	table.release(first)
	if known := table.find(packet); known == nil || known.upstream != upstreamA {
		t.Fatalf("found %+v", known)
	}
	if table.release(second); table.find(packet) != nil || table.count.Load() != 0 {
		t.Fatal("the ID is still there")
	}
}

func TestFloodOfIDsIsBoundedAndDisplacesNone(t *testing.T) {
	var table idTable
	hello := new(quicHello)
	table.hold(quicwire.NewID([]byte("in use")), hello, upstreamA)
	table.count.Add(maxKnownIDs - 100)
	kept := 0
	for i := range uint64(1000) {
		if table.hold(quicwire.NewID(binary.BigEndian.AppendUint64(nil, i)), hello, upstreamB) != nil {
			kept++
		}
	}
	if kept != 99 || table.find([]byte(firstbytes.Short("in use", "and the rest"))) == nil {
		t.Fatalf("kept %d IDs where there was room for 99, or lost the one in use", kept)
	}
}

func TestClaimingAPacketAllocatesNothing(t *testing.T) {
	later := quicwire.NewID([]byte("later-id"))
	splitter := &quicSplitter{serverID: quicwire.NewID([]byte("first-id")), established: true, ids: &sessionIDs{seen: []seenID{{id: later}}}}
	for _, id := range []string{"first-id", "later-id"} {
		packet := []byte(firstbytes.Short(id, "and the rest of it"))
		if n := testing.AllocsPerRun(100, func() { splitter.Claim(packet); notDNS{}.Claim(packet); notQUIC{}.Claim(packet) }); n > 0 {
			t.Errorf("%s: %v allocations", id, n)
		}
	}
}
