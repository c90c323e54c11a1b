package matchers

import (
	"crypto/tls"
	"net"
	"strings"
	"testing"

	"github.com/caddy-ioloop/ioloop/internal/firstbytes"
	"github.com/caddy-ioloop/ioloop/internal/pgwire"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/layer4test"
)

func TestPostgresSetsItsUserAndDatabaseHoweverTheMessageIsCut(t *testing.T) {
	template, err := layer4.CompileTemplate("{l4.postgres.user}@{l4.postgres.database}")
	if err != nil {
		t.Fatal(err)
	}
	for input, want := range map[string]string{
		annsShop: "ann@shop",
		firstbytes.Postgres("user", "ann", "user", "bob"): "bob@bob",
		firstbytes.Postgres("user", "ann", "odd"):         "@",
		pgwire.SSLRequest: "@",
	} {
		c := newConn()
		verdict, _ := dribble(load(t, "postgres"), c, []byte(input))
		if got, _ := template.Expand(c); got != want || verdict != layer4.Yes {
			t.Errorf("%q gives %v and %s", input, verdict, got)
		}
	}
	expectVerdicts(t, layer4.Yes, []example{{"vars {l4.postgres.database} shop", annsShop}})
}

// helloUpTo returns the hello of a client whose highest version is the one given.
func helloUpTo(t *testing.T, version uint16) string {
	client, server := net.Pipe()
	defer server.Close()
	go tls.Client(client, &tls.Config{ServerName: "a.test", MinVersion: tls.VersionTLS10, MaxVersion: version}).Handshake()
	hello := make([]byte, 4096)
	n, err := server.Read(hello)
	if err != nil {
		t.Fatal(err)
	}
	return string(hello[:n])
}

func TestTLSVersionIsTheHighestThatAHelloOffers(t *testing.T) {
	old, middle, latest := helloUpTo(t, tls.VersionTLS10), helloUpTo(t, tls.VersionTLS12), helloUpTo(t, tls.VersionTLS13)
	const offered = "\x03\x04\x03\x03\x03\x02"
	if !strings.Contains(latest, offered) {
		t.Fatal("the hello has no list of versions")
	}
	greased := strings.Replace(latest, offered, "\xfa\xfa\x03\x03\x03\x02", 1)
	expectVerdicts(t, layer4.Yes, []example{
		{"tls version 1.0", old},
		{"tls version 1.2 1.3", middle},
		{"tls version tls1.2, TLSv1.3", latest},
		{"tls version 1.2", greased},
		{"tls not version 1.2 1.3", old},
	})
	expectVerdicts(t, layer4.No, []example{{"tls version 1.2", latest}, {"tls version 1.2 1.3", old}, {"tls version 1.3", middle}})
	if _, err := layer4test.LoadMatcher(t, "tls version 3"); err == nil || !strings.Contains(err.Error(), "write 1.0, 1.1, 1.2 or 1.3") {
		t.Errorf("got %v", err)
	}
}

func TestAMinecraftHostEndsWhereAFilterAddsItsFields(t *testing.T) {
	expectVerdicts(t, layer4.Yes, []example{{"minecraft play.test", firstbytes.Minecraft(`Play.test\\192.0.2.1:5\\1700000000`)}})
}

func TestTheOldNameOfRemoteIPLeadsToTheNewOne(t *testing.T) {
	if _, err := layer4test.LoadMatcher(t, "ip 10.0.0.1"); err == nil || !strings.Contains(err.Error(), "did you mean remote_ip?") {
		t.Errorf("got %v", err)
	}
}
