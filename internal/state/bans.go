package state

import (
	"cmp"
	"iter"
	"net/netip"
	"runtime/debug"
	"slices"
	"time"

	"go.uber.org/zap"
)

const (
	// loggedRanges is how many of a command's ranges its log entry names.
	loggedRanges = 1000
	// pruneInterval is how often bans that have ended are dropped.
	pruneInterval = time.Hour
)

// A Ban keeps a range of addresses out.
type Ban struct {
	Range        netip.Prefix
	Since, Until time.Time // Until is zero for no end
}

func (b banRecord) ban() Ban {
	since, until := b.term().times()
	return Ban{b.prefix(), since, until}
}

// RangeText writes a range as an operator would: a single address has no length.
func RangeText(prefix netip.Prefix) string {
	if prefix.IsSingleIP() {
		return prefix.Addr().String()
	}
	return prefix.String()
}

// Banned reports whether an address is banned. It does not allocate.
func (s *State) Banned(client netip.Addr) bool {
	_, banned := s.BanOn(client)
	return banned
}

// BanOn returns the widest ban that holds an address.
func (s *State) BanOn(client netip.Addr) (Ban, bool) {
	if len(s.bans.Load().sizes) == 0 {
		return Ban{}, false
	}
	client = client.Unmap()
	return s.BanOf(netip.PrefixFrom(client, client.BitLen()))
}

// BanOf returns the widest ban that holds all of a range.
func (s *State) BanOf(prefix netip.Prefix) (Ban, bool) {
	table, address := s.bans.Load(), prefix.Addr()
	for _, size := range table.sizes {
		if int(size.addressBits) != address.BitLen() || int(size.bits) > prefix.Bits() {
			continue
		}
		if b, found := table.find(netip.PrefixFrom(address, int(size.bits))); found && b.term().inForce(time.Now()) {
			return b.ban(), true
		}
	}
	return Ban{}, false
}

// Bans yields the bans in the order of their ranges.
func (s *State) Bans() iter.Seq[Ban] { return bansInForce(s.bans.Load().each(), time.Now()) }

func recordsInForce(records iter.Seq[banRecord], now time.Time) iter.Seq[banRecord] {
	return func(yield func(banRecord) bool) {
		for b := range records {
			if b.term().inForce(now) && !yield(b) {
				return
			}
		}
	}
}

func bansInForce(records iter.Seq[banRecord], now time.Time) iter.Seq[Ban] {
	return func(yield func(Ban) bool) {
		for b := range recordsInForce(records, now) {
			if !yield(b.ban()) {
				return
			}
		}
	}
}

// NewestBans returns the n latest bans, latest first, and how many there are in all.
func (s *State) NewestBans(n int) (newest []Ban, total int) {
	var chosen []banRecord
	order := func(a, b banRecord) int { return cmp.Or(cmp.Compare(b.since, a.since), compareRanges(a, b)) }
	now := time.Now()
	for b := range recordsInForce(s.bans.Load().each(), now) {
		total++
		if len(chosen) == n && (n == 0 || order(b, chosen[n-1]) > 0) {
			continue
		}
		i, _ := slices.BinarySearchFunc(chosen, b, order)
		chosen = slices.Insert(chosen[:min(len(chosen), n-1)], i, b)
	}
	return slices.Collect(bansInForce(slices.Values(chosen), now)), total
}

// Ban bans some ranges for length, or with 0 until [State.Unban], in place of their earlier bans.
// It keeps ranges, and returns their bans and the number of connections that it closed.
func (s *State) Ban(ranges Ranges, length time.Duration) (added iter.Seq[Ban], closed int, err error) {
	records := sortBans(ranges)
	freeIfLong(len(records)) // the list that they came in
	var began time.Time
	closed, err = s.command(func(now time.Time) (changes, error) {
		began = now
		s.setTerms(records, func(latest term) term { return latest.next(now, length) })
		s.logBans("an operator has banned", records)
		return changes{bans: records}, nil
	})
	return bansInForce(slices.Values(records), began), closed, err
}

// Unban lifts the bans of exactly those ranges, and returns the ones that had a ban, in order.
func (s *State) Unban(ranges Ranges) (lifted []netip.Prefix, err error) {
	records := sortBans(slices.Clone(ranges))
	_, err = s.command(func(now time.Time) (changes, error) {
		records = slices.DeleteFunc(records, func(b banRecord) bool {
			known, found := s.bans.Load().findRecord(b)
			return !found || !known.term().inForce(now)
		})
		for _, b := range records {
			lifted = append(lifted, b.prefix())
		}
		s.setTerms(records, func(latest term) term { return latest.undo(now) })
		s.logBans("an operator has unbanned", records)
		return changes{bans: records}, nil
	})
	return lifted, err
}

// setTerms gives all records one term, which follows the latest that any of their ranges has.
func (s *State) setTerms(records []banRecord, after func(latest term) term) {
	var latest term
	for _, b := range records {
		if known, _ := s.bans.Load().findRecord(b); known.term().compare(latest) > 0 {
			latest = known.term()
		}
	}
	next := after(latest)
	for i := range records {
		records[i].setTerm(next)
	}
}

func (s *State) logBans(what string, records []banRecord) {
	if len(records) == 0 {
		return
	}
	var ranges []string
	for _, b := range records[:min(len(records), loggedRanges)] {
		ranges = append(ranges, RangeText(b.prefix()))
	}
	fields := []zap.Field{zap.Strings("ranges", ranges)}
	if len(records) > loggedRanges {
		fields = append(fields, zap.Int("left_out", len(records)-loggedRanges))
	}
	_, until := records[0].term().times()
	if !until.IsZero() && !slices.ContainsFunc(records, func(b banRecord) bool { return b.term() != records[0].term() }) {
		fields = append(fields, zap.Time("until", until))
	}
	s.log().Info(what+" some addresses", fields...)
}

// publishBans needs the lock.
func (s *State) publishBans(next *banTable) {
	before := s.bans.Swap(next)
	if len(next.older) != len(before.older) {
		s.FreeMemorySoon()
	}
	if s.pruneTimer == nil && len(next.sizes) > 0 {
		s.pruneTimer = time.AfterFunc(pruneInterval, s.pruneBans)
	}
}

// FreeMemorySoon is for after work on a long list, which takes several times the memory that stays. Go is slow to give that back.
func (s *State) FreeMemorySoon() {
	earlier := s.freeTimer.Swap(time.AfterFunc(2*time.Second, debug.FreeOSMemory))
	if earlier != nil {
		earlier.Stop()
	}
}

func (s *State) pruneBans() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pruneTimer = nil
	kept := s.all().remembered(time.Now())
	if s.clusterName == "" { // so no older record can come
		kept = kept.inForce(time.Now())
	}
	s.publishBans(new(banTable).with(kept.bans))
}
