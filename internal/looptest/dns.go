package looptest

import (
	"context"
	"net"
	"net/netip"
	"strings"
	"sync"
	"testing"

	"golang.org/x/net/dns/dnsmessage"
)

// SilentName is a name about which a DNS never answers.
const SilentName = "silent.test"

// A DNS is a name server on loopback whose records the test sets.
type DNS struct {
	conn net.PacketConn

	mu      sync.Mutex
	records map[string][]string
	asked   map[string]int // for IPv4 addresses
}

// StartDNS starts a DNS that has no records, until the test ends.
func StartDNS(t testing.TB) *DNS {
	conn, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	dns := &DNS{conn: conn, records: map[string][]string{}, asked: map[string]int{}}
	go dns.serve()
	return dns
}

// Resolver returns a resolver that asks this server alone.
func (dns *DNS) Resolver() *net.Resolver {
	return &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, _, _ string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, "udp", dns.conn.LocalAddr().String())
		if err == nil {
			context.AfterFunc(ctx, func() { _ = conn.Close() }) // package net would read on until its own timeout
		}
		return conn, err
	}}
}

// Set replaces a name's addresses.
func (dns *DNS) Set(name string, addresses ...string) {
	dns.mu.Lock()
	defer dns.mu.Unlock()
	dns.records[name] = addresses
}

// Queries counts the questions about a name's IPv4 addresses.
func (dns *DNS) Queries(name string) int {
	dns.mu.Lock()
	defer dns.mu.Unlock()
	return dns.asked[name]
}

func (dns *DNS) serve() {
	packet := make([]byte, 1500)
	for {
		n, from, err := dns.conn.ReadFrom(packet)
		if err != nil {
			return
		}
		var message dnsmessage.Message
		if message.Unpack(packet[:n]) == nil && dns.answer(&message) {
			reply, _ := message.Pack()
			_, _ = dns.conn.WriteTo(reply, from)
		}
	}
}

func (dns *DNS) answer(message *dnsmessage.Message) bool {
	dns.mu.Lock()
	defer dns.mu.Unlock()
	question := message.Questions[0]
	name := strings.TrimSuffix(question.Name.String(), ".")
	if question.Type == dnsmessage.TypeA {
		dns.asked[name]++
	}
	message.Response, message.Authoritative = true, true
	if dns.records[name] == nil {
		message.RCode = dnsmessage.RCodeNameError
	}
	header := dnsmessage.ResourceHeader{Name: question.Name, Class: question.Class}
	for _, text := range dns.records[name] {
		switch ip := netip.MustParseAddr(text); {
		case ip.Is4() && question.Type == dnsmessage.TypeA:
			message.Answers = append(message.Answers, dnsmessage.Resource{Header: header, Body: &dnsmessage.AResource{A: ip.As4()}})
		case ip.Is6() && question.Type == dnsmessage.TypeAAAA:
			message.Answers = append(message.Answers, dnsmessage.Resource{Header: header, Body: &dnsmessage.AAAAResource{AAAA: ip.As16()}})
		}
	}
	return name != SilentName
}
