package upstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/caddy-ioloop/ioloop/internal/servername"
	"github.com/caddy-ioloop/ioloop/layer4"
)

const (
	lookupTimeout = 10 * time.Second
	// headStart is how long one name server is waited for alone.
	headStart = 400 * time.Millisecond
	// otherVersionTimeout is how long addresses of one IP version wait for those of the other.
	otherVersionTimeout = time.Second
	// systemServers is how many resolv.conf can have.
	systemServers = 3
)

// resolvers are name servers, each as network/host:port, with spaces between. Empty means the system's.
type resolvers string

func parseResolvers(texts []string) (resolvers, error) {
	var servers []string
	for _, text := range texts {
		text, err := layer4.ExpandGlobals(text)
		if err != nil {
			return "", fmt.Errorf("resolvers: %w", err)
		}
		network, address, hasNetwork := strings.Cut(text, "/")
		if !hasNetwork {
			network, address = "udp", network
		}
		host, port, err := net.SplitHostPort(address)
		if err != nil {
			host, port = strings.Trim(address, "[]"), "53"
		}
		if _, err := parsePort(port); err != nil || !servername.IsHost(host) || network != "udp" && network != "tcp" {
			return "", fmt.Errorf("resolvers: %q is not a name server's address; write for example 10.0.0.2, 10.0.0.2:5353 or tcp/10.0.0.2", text)
		}
		servers = append(servers, network+"/"+net.JoinHostPort(host, port))
	}
	return resolvers(strings.Join(servers, " ")), nil
}

type dialFunc = func(ctx context.Context, network, address string) (net.Conn, error)

// dialers returns a way to reach each name server, in order.
func (r resolvers) dialers() (dialers []dialFunc) {
	for server := range strings.FieldsSeq(string(r)) {
		transport, address, _ := strings.Cut(server, "/")
		dialers = append(dialers, func(ctx context.Context, network, _ string) (net.Conn, error) {
			if transport == "tcp" {
				network = transport
			}
			return dialNameServer(ctx, network, address)
		})
	}
	if r == "" {
		dialers = append(dialers, net.DefaultResolver.Dial)
		for n := 1; n < systemServers && net.DefaultResolver.Dial == nil; n++ {
			dialers = append(dialers, skipServers(n))
		}
	}
	return dialers
}

func dialNameServer(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err == nil {
		context.AfterFunc(ctx, func() { _ = conn.Close() }) // package net would read on until its own timeout
	}
	return conn, err
}

// skipServers makes package net go straight past the system's first n name servers, which it does not list.
func skipServers(n int) dialFunc {
	var lock sync.Mutex
	var skipped []string
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		lock.Lock()
		if len(skipped) < n && !slices.Contains(skipped, address) {
			skipped = append(skipped, address)
		}
		skip := slices.Contains(skipped, address)
		lock.Unlock()
		if skip {
			return nil, errors.New("another lookup is asking this server")
		}
		return dialNameServer(ctx, network, address)
	}
}

func isNotFound(err error) bool {
	lookup, ok := errors.AsType[*net.DNSError](err)
	return ok && lookup.IsNotFound
}

// ask returns the first answer, of which "no such name" is one. A server that is slow or fails has the next asked beside it.
func ask[T any](ctx context.Context, servers resolvers, strict bool, query func(context.Context, *net.Resolver) ([]T, error)) ([]T, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type result struct {
		server  int
		records []T
		err     error
	}
	dialers := servers.dialers()
	results, errs := make(chan result, len(dialers)), make([]error, len(dialers))
	for started, ended := 0, 0; ended < len(dialers); {
		var next <-chan time.Time
		if server := started; server < len(dialers) {
			go func() {
				records, err := query(ctx, &net.Resolver{PreferGo: dialers[server] != nil, Dial: dialers[server], StrictErrors: strict})
				results <- result{server, records, err}
			}()
			started, next = started+1, time.After(headStart)
		}
		select {
		case r := <-results:
			if len(r.records) > 0 {
				return r.records, nil
			} else if r.err == nil || isNotFound(r.err) {
				return nil, r.err
			}
			ended, errs[r.server] = ended+1, r.err
		case <-next:
		}
	}
	return nil, errs[0]
}

// update returns what DNS has now or, if the resolver fails, what it had before.
func update[T any](ctx context.Context, servers resolvers, before []T, query func(context.Context, *net.Resolver) ([]T, error)) ([]T, error) {
	records, err := ask(ctx, servers, false, query)
	if isNotFound(err) && len(before) > 0 {
		// Unless it is strict, package net may report that for a search domain, and hide a failure for the name itself.
		records, err = ask(ctx, servers, true, query)
	}
	if lookup, ok := errors.AsType[*net.DNSError](err); ok {
		named := *lookup
		named.Server = cmp.Or(string(servers), named.Server)          // in place of the system's, which was not asked
		if named.IsTimeout || ctx.Err() != nil && !named.IsNotFound { // which may show as a closed socket
			named.Err = "the name server does not answer"
		}
		err = &named
	}
	if err != nil && !isNotFound(err) {
		return before, err
	}
	return records, err
}

// An answer is what is known of a name. It does not change.
type answer struct {
	addresses []netip.Addr // in the order to try
	services  []net.SRV
	err       error // why the last lookup gave nothing new
	complete  bool  // a lookup has ended
}

func (a *answer) empty() bool { return len(a.addresses)+len(a.services) == 0 }

func (k nameKey) lookUp(ctx context.Context, before *answer) *answer {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	a := &answer{complete: true}
	if k.srv {
		a.services, a.err = update(ctx, k.servers, before.services, k.querySRV)
	} else {
		a.addresses, a.err = k.lookUpAddresses(ctx, before.addresses)
	}
	if a.empty() && a.err == nil {
		a.err = &net.DNSError{Name: k.host, Err: "no usable record", IsNotFound: true}
	}
	return a
}

func (k nameKey) querySRV(ctx context.Context, resolver *net.Resolver) (services []net.SRV, err error) {
	_, found, err := resolver.LookupSRV(ctx, "", "", k.host)
	for _, srv := range found {
		if srv.Target != "." && srv.Port != 0 { // which says that there is no such service
			srv.Target, srv.Weight = strings.ToLower(srv.Target), max(srv.Weight, 1)
			services = append(services, *srv)
		}
	}
	slices.SortFunc(services, func(a, b net.SRV) int {
		return cmp.Or(cmp.Compare(a.Priority, b.Priority), cmp.Compare(a.Target, b.Target), cmp.Compare(a.Port, b.Port), cmp.Compare(a.Weight, b.Weight))
	})
	return slices.Compact(services), err
}

// lookUpAddresses asks for each IP version apart, so that trouble with one costs the other nothing.
func (k nameKey) lookUpAddresses(ctx context.Context, before []netip.Addr) ([]netip.Addr, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var found [2][]netip.Addr
	var errs [2]error
	var lookups sync.WaitGroup
	for i, version := range []string{"4", "6"} {
		if k.version != "" && k.version != version {
			continue
		}
		lookups.Go(func() {
			known := slices.DeleteFunc(slices.Clone(before), func(ip netip.Addr) bool { return ip.Is4() != (version == "4") })
			found[i], errs[i] = update(ctx, k.servers, known, func(ctx context.Context, resolver *net.Resolver) ([]netip.Addr, error) {
				return k.queryAddresses(ctx, resolver, "ip"+version)
			})
			if errs[i] == nil {
				time.AfterFunc(otherVersionTimeout, cancel)
			}
		})
	}
	lookups.Wait()

	addresses, err := interleave(found[0], found[1]), cmp.Or(errs[0], errs[1])
	if len(found[0]) > 0 && errs[0] == nil || len(found[1]) > 0 && errs[1] == nil {
		err = nil
	} else if isNotFound(err) {
		err = cmp.Or(errs[1], err)
	}
	return addresses, err
}

func (k nameKey) queryAddresses(ctx context.Context, resolver *net.Resolver, network string) ([]netip.Addr, error) {
	addresses, err := resolver.LookupNetIP(ctx, network, k.host)
	if _, otherVersion := errors.AsType[*net.AddrError](err); otherVersion { // in /etc/hosts
		return nil, &net.DNSError{Name: k.host, Err: "no address of that IP version", IsNotFound: true}
	}
	for i, ip := range addresses {
		if ip.Zone() != "" {
			if device, err := net.InterfaceByName(ip.Zone()); err == nil {
				ip = ip.WithZone(strconv.Itoa(device.Index))
			}
		}
		addresses[i] = ip.Unmap()
	}
	slices.SortFunc(addresses, netip.Addr.Compare) // servers shuffle them, which is no change
	return slices.Compact(addresses), err
}

// interleave lets the versions take turns, with IPv6 first if this machine has a route for it.
func interleave(first, second []netip.Addr) (addresses []netip.Addr) {
	if len(first) > 0 && len(second) > 0 {
		if conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(netip.AddrPortFrom(second[0], 9))); err == nil { // sends nothing
			_ = conn.Close()
			first, second = second, first
		}
	}
	both := min(len(first), len(second))
	for i := range both {
		addresses = append(addresses, first[i], second[i])
	}
	return slices.Concat(addresses, first[both:], second[both:])
}
