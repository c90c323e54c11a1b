package sources

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/caddy-ioloop/ioloop/layer4/upstream"
)

func TestAFileLoadsAsPeopleSaveIt(t *testing.T) {
	const clean = "10.0.0.1:80\ndb.test:80 weight=2 backup\nunix//run/a.sock weight=0\n"
	want := []upstream.Found{{Address: "10.0.0.1:80", Weight: 1}, {Address: "db.test:80", Weight: 2, Backup: true}, {Address: "unix//run/a.sock", Weight: -1}}
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	for _, content := range []string{
		clean, utf16, "\ufeff" + clean, clean + clean, clean + "\ufeff" + clean, strings.TrimSpace(clean),
		strings.ReplaceAll(clean, "\n", "\r\n"),
		strings.ReplaceAll(clean, "\n", "\r"),
		strings.ReplaceAll(clean, " ", "\u00a0"),
		strings.ReplaceAll(clean, "\n", ", # why\n\n\t"),
		strings.ReplaceAll(clean, "db.test:80 weight=2 backup", "DB.test:80\tBackup, Weight=2"),
		clean + "tcp/10.0.0.1:80 weight=1",
	} {
		if got, err := parseFile("list", []byte(content), 0); !slices.Equal(got, want) {
			t.Errorf("%q gives %v, %v", content, got, err)
		}
	}
}

func TestABadLineIsNamed(t *testing.T) {
	for line, advice := range map[string]string{
		"db.test":                  "port",
		"db.test:80 db.test:81":    "one address",
		"db.test:80 weight=-1":     "not a weight",
		"db.test:80 weight=100000": "not a weight",
		"db.test:80-90":            "range",
		"10.0.0.256:80":            "IP address",
		"{env.HOME}:80":            "not a host name",
		"10.0.0.1:80 backup":       "on line 1 too",
	} {
		_, err := parseFile("list", []byte("10.0.0.1:80\n\n"+line), 0)
		if err == nil || !strings.HasPrefix(err.Error(), "list:3: ") || !strings.Contains(err.Error(), advice) {
			t.Errorf("%q gives %v", line, err)
		}
	}
}

func BenchmarkParseTenThousandLines(b *testing.B) {
	var content []byte
	for i := range 10_000 {
		content = fmt.Appendf(content, "10.0.%d.%d:8080 weight=2\n", i/256, i%256)
	}
	for b.Loop() {
		if _, err := parseFile("list", content, 10_000); err != nil {
			b.Fatal(err)
		}
	}
}
