//go:build linux

package mail_test

import (
	"crypto/tls"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

// BenchmarkSTARTTLSBesideTLS times a client from connecting to its first command's reply, through starttls smtp and through
// tls alone, and two bare round trips. The three take turns. The ratio is the first median over the sum of the others.
func BenchmarkSTARTTLSBesideTLS(b *testing.B) {
	ca, explicit, implicit, bare := harness.NewCA(b), harness.FreeAddr(b), harness.FreeAddr(b), harness.FreeAddr(b)
	rest := harness.TLSWithFiles(ca.Issue(), "") + "\n" + proxyTo("", harness.Listen(b, harness.Greet(smtp.greeting)).Addr)
	harness.Start(b, harness.Appf("%s {\n%s\n%s}\n%s {\n%[3]s}\n%[5]s {\necho\n}", explicit, smtp.handler, rest, implicit, bare))
	config, echo := ca.Client("localhost"), harness.Dial(b, bare)

	exchange := func(conn net.Conn, turns ...string) {
		for turn := range slices.Chunk(turns, 2) {
			harness.Must(b, harness.Exchange(conn, turn[0], turn[1]))
		}
	}
	const ehlo = "EHLO a\r\n"
	visit := func(address string, plain []string, secure ...string) time.Duration {
		began := time.Now()
		conn, err := harness.Connect(address, nil)
		harness.Must(b, err)
		defer conn.Close()
		exchange(conn, plain...)
		exchange(tls.Client(conn, config), secure...)
		return time.Since(began)
	}
	opening := []string{"", smtp.greeted, ehlo, "250-mail.test\r\n250 STARTTLS\r\n", "STARTTLS\r\n", "220 2.0.0 Ready to start TLS\r\n"}
	var withRequest, alone, exchanges []time.Duration
	for b.Loop() {
		withRequest = append(withRequest, visit(explicit, opening, ehlo, ehlo))
		alone = append(alone, visit(implicit, nil, "", smtp.greeting, ehlo, ehlo))
		exchange(echo, ehlo, ehlo) // which waits for the closes
		began := time.Now()
		exchange(echo, ehlo, ehlo, ehlo, ehlo)
		exchanges = append(exchanges, time.Since(began))
	}
	median := func(times []time.Duration) float64 {
		slices.Sort(times)
		return float64(times[len(times)/2]) / float64(time.Microsecond)
	}
	b.ReportMetric(median(withRequest), "µs/starttls")
	b.ReportMetric(median(alone), "µs/tls")
	b.ReportMetric(median(exchanges), "µs/exchanges")
	b.ReportMetric(median(withRequest)/(median(alone)+median(exchanges)), "ratio")
}
