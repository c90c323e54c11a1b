package health

import (
	"net/netip"
	"slices"
	"time"
)

// A Verdict is what the active check says. It does not change.
type Verdict struct {
	State   State
	Since   time.Duration
	Why     error        // of the first address that fails
	Passing []netip.Addr // one that is zero, unless the upstream is a host name
	Failing []netip.Addr

	// Undecided says that another of the name's addresses has yet to end its first check.
	Undecided bool
}

func (v *Verdict) sameAddresses(other *Verdict) bool {
	return slices.Equal(v.Passing, other.Passing) && slices.Equal(v.Failing, other.Failing) && v.Undecided == other.Undecided
}

// MayPass reports whether an address passes its check, or may have yet to be checked.
func (v *Verdict) MayPass(ip netip.Addr) bool {
	return v.State == Checking || slices.Contains(v.Passing, ip) || v.Undecided && !slices.Contains(v.Failing, ip)
}

// OneForEachServer returns the passing addresses of the IP version that has more, since a server may have one of each.
func (v *Verdict) OneForEachServer() []netip.Addr {
	var v4, v6 []netip.Addr
	for _, ip := range v.Passing {
		if ip.Is6() {
			v6 = append(v6, ip)
		} else {
			v4 = append(v4, ip)
		}
	}
	if len(v6) > len(v4) {
		return v6
	}
	return v4
}

// A State is Up for an upstream that has no active check.
type State uint8

// An upstream is Checking until its first check has ended.
const (
	Checking State = iota
	Up
	Down
)
