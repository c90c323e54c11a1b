// Package limits applies the limits of servers and routes: on connections, on their rate, and the bans of ban_for.
// It also remembers each client's recent use. The memory for each is bounded, however many addresses come.
package limits

import (
	"encoding/binary"
	"hash/maphash"
	"net/netip"
)

// A Key is what counts as one client: an IPv4 address, or an IPv6 /64. It is zero for no address.
type Key uint64

// ipv4Keys is ff00::/32. Multicast is nobody's own address, so IPv4 can have that space.
const ipv4Keys = 0xff << 56

// loopbackKey stands for ::/64, whose bits would say that there is no address.
const loopbackKey = 0xfe << 56

var seed = maphash.MakeSeed()

// KeyOf returns the Key of a client's address.
func KeyOf(client netip.Addr) Key {
	bytes := client.As16()
	switch network := Key(binary.BigEndian.Uint64(bytes[:])); {
	case !client.IsValid():
		return 0
	case client.Unmap().Is4():
		return ipv4Keys | Key(binary.BigEndian.Uint32(bytes[12:]))
	case network == 0:
		return loopbackKey
	default:
		return network
	}
}

// Range returns the addresses that count as k.
func (k Key) Range() netip.Prefix {
	var bytes [16]byte
	if k != loopbackKey {
		binary.BigEndian.PutUint64(bytes[:], uint64(k))
	}
	if k>>32 == ipv4Keys>>32 {
		return netip.PrefixFrom(netip.AddrFrom4([4]byte(bytes[4:8])), 32)
	}
	return netip.PrefixFrom(netip.AddrFrom16(bytes), 64)
}

// String returns the address or the range, as a ban takes it.
func (k Key) String() string {
	if addresses := k.Range(); !addresses.IsSingleIP() {
		return addresses.String()
	}
	return k.Range().Addr().String()
}
