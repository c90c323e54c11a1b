package state

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"runtime/debug"
	"strings"

	"github.com/caddy-ioloop/ioloop/internal/iprange"
)

// Ranges are addresses to ban. They have the form in which they are kept, so that a million need no copy.
type Ranges []banRecord

// ParseRanges reads a JSON list of addresses and ranges.
func ParseRanges(list []byte) (Ranges, error) {
	count := countRanges(list)
	freeIfLong(count) // the request that they came in
	return decodeRanges(list, make(Ranges, 0, count))
}

// Prefixes returns them in the usual form.
func (r Ranges) Prefixes() []netip.Prefix {
	prefixes := make([]netip.Prefix, len(r))
	for i, b := range r {
		prefixes[i] = b.prefix()
	}
	return prefixes
}

func countRanges(list []byte) int { return bytes.Count(list, []byte(`"`)) / 2 }

// decodeRanges puts them in the spare capacity of room.
func decodeRanges(list []byte, room Ranges) (Ranges, error) {
	if err := json.Unmarshal(list, &room); err != nil {
		return nil, err
	}
	for _, b := range room {
		if b.size == (prefixSize{}) {
			return nil, errors.New("a range is null")
		}
	}
	return room, nil
}

// UnmarshalText reads an address or a range.
func (b *banRecord) UnmarshalText(text []byte) error {
	prefix, err := iprange.Parse(strings.TrimSpace(string(text)))
	if err != nil {
		return fmt.Errorf("%q is not an IP address or range; write for example 192.0.2.0/24", text)
	}
	*b = recordOf(prefix)
	return nil
}

// longList is a number of ranges whose text takes megabytes.
const longList = 100_000

// freeIfLong gives back the memory of a text that is no longer needed. Go would keep it while the next step takes as much again.
func freeIfLong(ranges int) {
	if ranges > longList {
		debug.FreeOSMemory()
	}
}
