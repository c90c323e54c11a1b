//go:build linux

package harness

import (
	"net"
	"runtime"
	"sync"
	"testing"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"
)

// A DNS is a name server whose records the test sets.
type DNS struct {
	// Addr is where it listens, on UDP.
	Addr string

	t       testing.TB
	mu      sync.Mutex
	records []dns.RR
	faults  map[string]DNSFault // by type
	asked   map[string]int
}

// A DNSFault is a way not to answer.
type DNSFault int

// These are the faults.
const (
	NoFault DNSFault = iota
	ServerFailure
	Silence
)

// ServeDNS starts a name server with the given records, as in [DNS.Set].
func ServeDNS(t testing.TB, address string, records ...string) *DNS {
	t.Helper()
	conn, err := net.ListenPacket("udp", address)
	Must(t, err)
	d := &DNS{Addr: conn.LocalAddr().String(), t: t, faults: map[string]DNSFault{}, asked: map[string]int{}}
	d.Set(records...)
	go func() { _ = dns.ActivateAndServe(nil, conn, d) }()
	t.Cleanup(func() { _ = conn.Close() })
	return d
}

// Set replaces all records. Each is a line of a zone file: "db.test. A 127.0.0.2".
func (d *DNS) Set(records ...string) {
	d.t.Helper()
	d.mu.Lock()
	defer d.mu.Unlock()
	d.records = nil
	for _, text := range records {
		record, err := dns.NewRR(text)
		Must(d.t, err)
		d.records = append(d.records, record)
	}
}

// Fail sets what becomes of questions of the given types, such as "AAAA".
func (d *DNS) Fail(fault DNSFault, types ...string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, kind := range types {
		d.faults[kind] = fault
	}
}

// Asked counts the questions of a type.
func (d *DNS) Asked(kind string) int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.asked[kind]
}

// ServeDNS implements dns.Handler.
func (d *DNS) ServeDNS(w dns.ResponseWriter, query *dns.Msg) {
	d.mu.Lock()
	defer d.mu.Unlock()
	question := query.Question[0]
	kind := dns.TypeToString[question.Qtype]
	d.asked[kind]++
	reply := new(dns.Msg).SetRcode(query, dns.RcodeNameError)
	reply.Authoritative = true
	for _, record := range d.records {
		if header := record.Header(); header.Name == question.Name {
			if reply.Rcode = dns.RcodeSuccess; header.Rrtype == question.Qtype {
				reply.Answer = append(reply.Answer, record)
			}
		}
	}
	if d.faults[kind] == ServerFailure {
		reply.Rcode, reply.Answer = dns.RcodeServerFailure, nil
	}
	if d.faults[kind] != Silence {
		_ = w.WriteMsg(reply)
	}
}

// WithResolvConf gives the processes that the test's goroutine starts from now on their own /etc/resolv.conf. Call it in [InOwnNetwork].
func WithResolvConf(t testing.TB, content string) {
	t.Helper()
	runtime.LockOSThread() // never unlocked, so that the thread ends with the test
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		SkipOutsideCI(t, "this system gives the test no mount namespace: %v", err)
	}
	Must(t, unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""))
	Must(t, unix.Mount(WriteFile(t, "resolv.conf", content), "/etc/resolv.conf", "", unix.MS_BIND, ""))
}
