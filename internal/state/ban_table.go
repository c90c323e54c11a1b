package state

import (
	"cmp"
	"encoding/binary"
	"iter"
	"net/netip"
	"slices"
	"time"
)

// A banRecord takes 32 bytes and holds no pointer, so that the garbage collector does not scan a million of them.
type banRecord struct {
	high, low uint64 // the address
	since     int64
	untilHigh int32 // with untilLow, in milliseconds
	untilLow  uint16
	size      prefixSize
}

func (b banRecord) term() term {
	until := int64(b.untilHigh)<<16 | int64(b.untilLow)
	if until > 0 {
		until *= int64(time.Millisecond)
	}
	return term{b.since, until}
}

func (b *banRecord) setTerm(t term) {
	until := max(t.until, undone)
	if until > 0 {
		until = max(until/int64(time.Millisecond), 1)
	}
	b.since, b.untilHigh, b.untilLow = t.since, int32(until>>16), uint16(until)
}

type prefixSize struct{ addressBits, bits uint8 }

func recordOf(prefix netip.Prefix) banRecord {
	bytes := prefix.Masked().Addr().As16()
	return banRecord{
		high: binary.BigEndian.Uint64(bytes[:8]), low: binary.BigEndian.Uint64(bytes[8:]),
		size: prefixSize{uint8(prefix.Addr().BitLen()), uint8(prefix.Bits())},
	}
}

func (b banRecord) prefix() netip.Prefix {
	var bytes [16]byte
	binary.BigEndian.PutUint64(bytes[:8], b.high)
	binary.BigEndian.PutUint64(bytes[8:], b.low)
	address := netip.AddrFrom16(bytes)
	if b.size.addressBits == 32 {
		address = address.Unmap()
	}
	return netip.PrefixFrom(address, int(b.size.bits))
}

// compareRanges has the order of netip.Prefix.Compare.
func compareRanges(a, b banRecord) int {
	switch {
	case a.size.addressBits != b.size.addressBits:
		return cmp.Compare(a.size.addressBits, b.size.addressBits)
	case a.high != b.high:
		return cmp.Compare(a.high, b.high)
	case a.low != b.low:
		return cmp.Compare(a.low, b.low)
	}
	return cmp.Compare(a.size.bits, b.size.bits)
}

// sortBans puts bans in order, in place, and keeps the latest for each range.
func sortBans(bans []banRecord) []banRecord {
	slices.SortFunc(bans, func(a, b banRecord) int { return cmp.Or(compareRanges(a, b), b.term().compare(a.term())) })
	return slices.CompactFunc(bans, func(a, b banRecord) bool { return compareRanges(a, b) == 0 })
}

// latestOf yields the records of two sorted lists in order. Of two for one range it yields the later.
func latestOf(a, b []banRecord) iter.Seq[banRecord] {
	return func(yield func(banRecord) bool) {
		for i, j := 0, 0; i < len(a) || j < len(b); {
			var next banRecord
			switch {
			case j == len(b), i < len(a) && compareRanges(a[i], b[j]) < 0:
				next = a[i]
				i++
			case i == len(a), compareRanges(a[i], b[j]) > 0:
				next = b[j]
				j++
			case a[i].term().compare(b[j].term()) < 0:
				i++
				continue
			default:
				j++
				continue
			}
			if !yield(next) {
				return
			}
		}
	}
}

func mergeBans(a, b []banRecord) []banRecord {
	switch {
	case len(a) == 0:
		return b
	case len(b) == 0:
		return a
	}
	return slices.AppendSeq(make([]banRecord, 0, len(a)+len(b)), latestOf(a, b))
}

// maxRecentBans bounds what one more ban has to copy.
const maxRecentBans = 4096

// A banTable never changes, so any goroutine may search it. Its zero value is empty.
type banTable struct {
	recent, older []banRecord  // in order; a recent record hides an older one of its range
	sizes         []prefixSize // of the ranges, widest first: a search for an address tries each
}

func (t *banTable) find(prefix netip.Prefix) (banRecord, bool) {
	return t.findRecord(recordOf(prefix))
}

func (t *banTable) findRecord(wanted banRecord) (banRecord, bool) {
	for _, list := range [...][]banRecord{t.recent, t.older} {
		if i, found := slices.BinarySearchFunc(list, wanted, compareRanges); found {
			return list[i], true
		}
	}
	return banRecord{}, false
}

// news returns those of some bans that are later than the table's.
func (t *banTable) news(bans []banRecord) []banRecord {
	return bansWithout(bans, func(ban banRecord) bool {
		known, _ := t.findRecord(ban)
		return ban.term().compare(known.term()) <= 0
	})
}

// with returns a table that has some news too.
func (t *banTable) with(news []banRecord) *banTable {
	next := &banTable{recent: mergeBans(t.recent, news), older: t.older, sizes: slices.Clone(t.sizes)}
	if len(next.recent) > maxRecentBans {
		next.recent, next.older = nil, next.all()
	}
	for _, ban := range news {
		if !slices.Contains(next.sizes, ban.size) {
			next.sizes = append(next.sizes, ban.size)
		}
	}
	slices.SortFunc(next.sizes, func(a, b prefixSize) int { return cmp.Compare(a.bits, b.bits) })
	return next
}

func (t *banTable) all() []banRecord { return mergeBans(t.older, t.recent) }

func (t *banTable) each() iter.Seq[banRecord] { return latestOf(t.older, t.recent) }
