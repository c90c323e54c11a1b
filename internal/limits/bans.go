package limits

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// A Ban keeps a range of addresses out.
type Ban struct {
	Range        netip.Prefix
	Since, Until time.Time // Until is zero for no end
}

// Bans is a set of bans. Any goroutine may use it, and Has takes no lock. Its zero value is empty.
type Bans struct {
	ranges sync.Map                     // of *activeBan, by netip.Prefix
	sizes  atomic.Pointer[[]prefixSize] // of those ranges: a lookup tries each

	mu     sync.Mutex // for changes
	counts map[prefixSize]int
}

type prefixSize struct{ addressBits, bits int }

func sizeOf(p netip.Prefix) prefixSize { return prefixSize{p.Addr().BitLen(), p.Bits()} }

type activeBan struct {
	Ban
	expiry *time.Timer
}

// Has reports whether an address is banned.
func (b *Bans) Has(client netip.Addr) bool {
	sizes := b.sizes.Load()
	if sizes == nil {
		return false
	}
	client = client.Unmap()
	for _, size := range *sizes {
		if size.addressBits != client.BitLen() {
			continue
		}
		prefix, _ := client.Prefix(size.bits)
		if _, banned := b.ranges.Load(prefix); banned {
			return true
		}
	}
	return false
}

// Add puts a ban in force, in place of an earlier one of the same range.
func (b *Bans) Add(ban Ban) {
	b.mu.Lock()
	defer b.mu.Unlock()
	ban.Range = ban.Range.Masked()
	added := &activeBan{Ban: ban}
	if !ban.Until.IsZero() {
		added.expiry = time.AfterFunc(time.Until(ban.Until), func() {
			b.mu.Lock()
			defer b.mu.Unlock()
			if b.ranges.CompareAndDelete(ban.Range, added) {
				b.release(added)
			}
		})
	}
	b.count(sizeOf(ban.Range), 1)
	if earlier, replaced := b.ranges.Swap(ban.Range, added); replaced {
		b.release(earlier.(*activeBan))
	}
}

// Remove lifts the ban of exactly that range, and reports whether there was one.
func (b *Bans) Remove(prefix netip.Prefix) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	removed, found := b.ranges.LoadAndDelete(prefix.Masked())
	if found {
		b.release(removed.(*activeBan))
	}
	return found
}

func (b *Bans) release(ban *activeBan) {
	if ban.expiry != nil {
		ban.expiry.Stop()
	}
	b.count(sizeOf(ban.Range), -1)
}

func (b *Bans) count(size prefixSize, change int) {
	if b.counts == nil {
		b.counts = map[prefixSize]int{}
	}
	before := len(b.counts)
	if b.counts[size] += change; b.counts[size] == 0 {
		delete(b.counts, size)
	}
	if len(b.counts) != before {
		b.sizes.Store(new(slices.Collect(maps.Keys(b.counts))))
	}
}

// List returns the bans in the order of their ranges.
func (b *Bans) List() (all []Ban) {
	for _, ban := range b.ranges.Range {
		all = append(all, ban.(*activeBan).Ban)
	}
	slices.SortFunc(all, func(a, b Ban) int { return a.Range.Compare(b.Range) })
	return all
}

// Newest returns the n latest bans, latest first, and how many there are in all. For a small n it costs far less than List.
func (b *Bans) Newest(n int) (newest []Ban, total int) {
	order := func(a, b Ban) int { return cmp.Or(b.Since.Compare(a.Since), a.Range.Compare(b.Range)) }
	for _, active := range b.ranges.Range {
		total++
		ban := active.(*activeBan).Ban
		if len(newest) == n && (n == 0 || order(ban, newest[n-1]) > 0) {
			continue
		}
		i, _ := slices.BinarySearchFunc(newest, ban, order)
		newest = slices.Insert(newest[:min(len(newest), n-1)], i, ban)
	}
	return newest, total
}

// Covering returns the widest banned range that holds all of prefix.
func (b *Bans) Covering(prefix netip.Prefix) (netip.Prefix, bool) {
	for bits := range prefix.Bits() + 1 {
		wider, _ := prefix.Addr().Prefix(bits)
		if _, banned := b.ranges.Load(wider); banned {
			return wider, true
		}
	}
	return netip.Prefix{}, false
}
