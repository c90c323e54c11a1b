package resolve

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"
)

// A config's name servers get what resolv.conf gives the system's by default.
const (
	serverTimeout = 5 * time.Second
	serverRounds  = 2
)

// lookUp returns what DNS has now or, where the name servers fail, what it had before.
func (c *Cache) lookUp(ctx context.Context, q Query, before *Answer) *Answer {
	a := new(Answer)
	if q.SRV {
		a.Services, a.Err = c.options.LookUpServices(ctx, q)
	} else {
		a.Addresses, a.Err = c.lookUpAddresses(ctx, q, before.Addresses)
	}
	if isFailure(a.Err) && a.Empty() {
		return &Answer{Addresses: before.Addresses, Services: before.Services, Seen: before.Seen, Err: a.Err}
	}
	if q.Hold > 0 {
		a.Seen = map[string]time.Time{}
		a.Addresses = hold(q.Hold, a, a.Addresses, before, before.Addresses, netip.Addr.String)
		a.Services = hold(q.Hold, a, a.Services, before, before.Services, serviceAddress)
	}
	a.Addresses = inDialOrder(a.Addresses)
	slices.SortFunc(a.Services, func(a, b net.SRV) int {
		return cmp.Or(cmp.Compare(a.Priority, b.Priority), cmp.Compare(a.Target, b.Target), cmp.Compare(a.Port, b.Port), cmp.Compare(a.Weight, b.Weight))
	})
	return a
}

func serviceAddress(s net.SRV) string { return fmt.Sprint(s.Target, ":", s.Port) }

// hold returns the found records, and those of the earlier ones whose time is not up. It notes their times in a.
func hold[T any](limit time.Duration, a *Answer, found []T, before *Answer, earlier []T, key func(T) string) []T {
	now := time.Now()
	for _, record := range found {
		a.Seen[key(record)] = now
	}
	for _, record := range earlier {
		name := key(record)
		if _, present := a.Seen[name]; !present && now.Sub(before.Seen[name]) < limit {
			a.Seen[name] = before.Seen[name]
			found = append(found, record)
		}
	}
	return found
}

func (c *Cache) lookUpAddresses(ctx context.Context, q Query, before []netip.Addr) ([]netip.Addr, error) {
	if q.Servers == "" {
		return askBoth(ctx, cmp.Or(c.options.Resolver, net.DefaultResolver), q, before)
	}
	return InOrder(ctx, q, func(dial Dial) ([]netip.Addr, error) {
		resolver := &net.Resolver{PreferGo: true}
		resolver.Dial = func(_ context.Context, network, _ string) (net.Conn, error) { return dial(network) }
		return askBoth(ctx, resolver, q, before)
	})
}

// askBoth asks for the IP versions together, so that they come from one name of the search list.
// A version whose query fails keeps its earlier addresses, which come with the error.
func askBoth(ctx context.Context, resolver *net.Resolver, q Query, before []netip.Addr) ([]netip.Addr, error) {
	found, err := addressesFrom(ctx, resolver, q)
	if isFailure(err) {
		return nil, err
	}
	// Package net tells a query that failed from one that found nothing only if it is strict, and asks for one version.
	strict := &net.Resolver{PreferGo: resolver.PreferGo, Dial: resolver.Dial, StrictErrors: true}
	mayTryNextServer := len(found) == 0 && q.Servers != ""
	for _, version := range []string{"4", "6"} {
		earlier := ofVersion(before, version)
		if cmp.Or(q.Version, version) != version || len(ofVersion(found, version)) > 0 || len(earlier) == 0 && !mayTryNextServer {
			continue
		}
		again, failure := addressesFrom(ctx, strict, Query{Host: q.Host, Version: version})
		switch {
		case isFailure(failure):
			found, err = append(found, earlier...), failure
		case slices.ContainsFunc(again, func(ip netip.Addr) bool { return slices.Contains(earlier, ip) }): // and so of the same name
			found = append(found, again...)
		}
	}
	if len(found) > 0 && !isFailure(err) {
		return found, nil
	}
	return found, err
}

func ofVersion(addresses []netip.Addr, version string) []netip.Addr {
	return slices.DeleteFunc(slices.Clone(addresses), func(ip netip.Addr) bool { return ip.Is4() != (version == "4") })
}

// A Dial connects to one name server, by "udp" or "tcp". Its connections close when that server's time is up.
type Dial func(network string) (net.Conn, error)

// InOrder has ask try q's name servers one after another, until one answers. "No such name" is
// an answer. If none does, the result is the first one's.
func InOrder[T any](ctx context.Context, q Query, ask func(Dial) ([]T, error)) (first []T, firstErr error) {
	for _, server := range slices.Repeat(strings.Fields(string(q.Servers)), serverRounds) {
		turn, cancel := context.WithTimeout(ctx, serverTimeout)
		records, err := ask(dialTo(turn, server))
		timedOut := turn.Err() != nil
		cancel()
		if err == nil {
			return records, nil
		}
		// Package net names the system's server, which was not asked.
		named := &net.DNSError{Name: q.Host, Server: server, Err: err.Error(), IsNotFound: IsNotFound(err)}
		if lookup, ok := errors.AsType[*net.DNSError](err); ok {
			named.Err = lookup.Err
		}
		if timedOut {
			named.Err, named.IsTimeout, named.IsNotFound = "the name server does not answer", true, false
		}
		if named.IsNotFound {
			return nil, named
		}
		if firstErr == nil {
			first, firstErr = records, named
		}
	}
	return first, firstErr
}

func dialTo(ctx context.Context, server string) Dial {
	transport, address, _ := strings.Cut(server, "/")
	return func(network string) (net.Conn, error) {
		if transport == "tcp" {
			network = transport
		}
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		if err == nil {
			context.AfterFunc(ctx, func() { _ = conn.Close() })
		}
		return conn, err
	}
}

// addressesFrom uses LookupIPAddr, which keeps zones, unless one IP version must not be asked for.
func addressesFrom(ctx context.Context, resolver *net.Resolver, q Query) (addresses []netip.Addr, err error) {
	var found []net.IPAddr
	if q.Version == "" || strings.Contains(q.Host, "%") {
		found, err = resolver.LookupIPAddr(ctx, q.Host)
	} else {
		var ips []net.IP
		ips, err = resolver.LookupIP(ctx, "ip"+q.Version, q.Host)
		for _, ip := range ips {
			found = append(found, net.IPAddr{IP: ip})
		}
	}
	if _, otherVersion := errors.AsType[*net.AddrError](err); otherVersion { // in /etc/hosts
		return nil, &net.DNSError{Name: q.Host, Err: "no address of that IP version", IsNotFound: true}
	}
	if len(found) == 0 {
		return nil, cmp.Or(err, NotFound(q.Host))
	}
	for _, address := range found {
		ip, _ := netip.AddrFromSlice(address.IP)
		addresses = append(addresses, ip.Unmap().WithZone(address.Zone))
	}
	return addresses, nil
}

// inDialOrder lets the IP versions take turns, beginning with the one that the resolver
// prefers (RFC 8305). Each is sorted, because servers shuffle them, which is no change.
func inDialOrder(found []netip.Addr) (addresses []netip.Addr) {
	if len(found) == 0 {
		return nil
	}
	sorted := slices.Compact(slices.SortedFunc(slices.Values(found), netip.Addr.Compare))
	split, _ := slices.BinarySearchFunc(sorted, netip.IPv6Unspecified(), netip.Addr.Compare)
	first, second := sorted[:split], sorted[split:]
	if found[0].Is6() {
		first, second = second, first
	}
	both := min(len(first), len(second))
	for i := range both {
		addresses = append(addresses, first[i], second[i])
	}
	return slices.Concat(addresses, first[both:], second[both:])
}
