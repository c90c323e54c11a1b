package sharedport

import (
	"hash/maphash"
	"sync/atomic"
	"time"
)

const (
	recentBuckets   = 1 << 16
	recentPerBucket = 4
	recentTimeBits  = 24 // seconds, which wrap around after half a year
	recentTimeMask  = 1<<recentTimeBits - 1
)

// A recentSet remembers when keys were last added, in fixed memory and with no lock. A key is
// known by 56 bits of its hash. When its bucket is full it takes the place of the oldest there.
type recentSet[K comparable] struct {
	buckets [recentBuckets][recentPerBucket]atomic.Uint64 // the top of the hash, and the time
}

var recentSeed = maphash.MakeSeed()

func (s *recentSet[K]) find(key K) (bucket *[recentPerBucket]atomic.Uint64, tag uint64) {
	hash := maphash.Comparable(recentSeed, key)
	return &s.buckets[hash%recentBuckets], hash &^ recentTimeMask
}

func recentSeconds(d time.Duration) uint64 { return uint64(d/time.Second) & recentTimeMask }

// ageOf an entry that another goroutine has stamped with a later now is 0.
func ageOf(entry uint64, now time.Duration) time.Duration {
	age := (recentSeconds(now) - entry) & recentTimeMask
	switch {
	case entry == 0:
		age = recentTimeMask
	case age > recentTimeMask-60:
		age = 0
	}
	return time.Duration(age) * time.Second
}

func (s *recentSet[K]) add(key K, now time.Duration) {
	bucket, tag := s.find(key)
	place := &bucket[0]
	for i := range bucket {
		entry := bucket[i].Load()
		if entry&^recentTimeMask == tag {
			place = &bucket[i]
			break
		}
		if ageOf(entry, now) > ageOf(place.Load(), now) {
			place = &bucket[i]
		}
	}
	if entry := tag | recentSeconds(now); place.Load() != entry {
		place.Store(entry)
	}
}

// has reports whether the key was added within so long, to the second.
func (s *recentSet[K]) has(key K, now, within time.Duration) bool {
	bucket, tag := s.find(key)
	for i := range bucket {
		if entry := bucket[i].Load(); entry&^recentTimeMask == tag {
			return ageOf(entry, now) <= within
		}
	}
	return false
}
