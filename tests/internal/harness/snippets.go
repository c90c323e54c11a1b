//go:build linux

package harness

import (
	"fmt"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

const (
	// Mirror is a server that sends back exactly what it gets, since one byte is its own reverse.
	Mirror = "reverse_echo {\nmax_bytes 1\nexit off\n}"
	// Patient is a line that keeps a slow machine from running into the matching timeout. It outlasts [Patience].
	Patient = "matching_timeout 10m\n"
	// BinaryProxyHeader is a PROXY header of version 2 for the client 192.0.2.1:1000.
	BinaryProxyHeader = "\r\n\r\n\x00\r\nQUIT\n\x21\x11\x00\x0c\xc0\x00\x02\x01\xc0\x00\x02\xff\x03\xe8\x01\xbb"
)

// ProxyHeaderFrom returns the PROXY header of a load balancer whose client has the given address.
func ProxyHeaderFrom(ip string) string {
	if strings.Contains(ip, ":") {
		return "PROXY TCP6 " + ip + " 2001:db8::ffff 1000 443\r\n"
	}
	return "PROXY TCP4 " + ip + " 192.0.2.255 1000 443\r\n"
}

// TLSWithFiles returns a tls handler that has a certificate's files and the options given.
func TLSWithFiles(cert Cert, options string) string {
	return fmt.Sprintf("tls %s %s {\n%s\n}\n", cert.CertFile, cert.KeyFile, options)
}

// WithGlobalOptions adds options to a Caddyfile's global block.
func WithGlobalOptions(options, caddyfile string) string {
	return strings.Replace(caddyfile, "{\n", "{\n"+options+"\n", 1)
}

var (
	pemPath         = regexp.MustCompile(`[\w./-]+\.(pem|crt|key)\b`)
	filePlaceholder = regexp.MustCompile(`\{file\.[^}]+\}`)
	envPlaceholder  = regexp.MustCompile(`\{env\.\w+\}`)
)

// WithRealFiles points an example at certificates, secrets and a log directory that exist.
func WithRealFiles(t testing.TB, config string) string {
	t.Helper()
	cert := NewCA(t).Issue()
	config = pemPath.ReplaceAllStringFunc(config, func(name string) string {
		if strings.Contains(path.Base(name), "key") {
			return cert.KeyFile
		}
		return cert.CertFile
	})
	config = filePlaceholder.ReplaceAllLiteralString(config, "{file."+WriteFile(t, "secret", "secret")+"}")
	config = envPlaceholder.ReplaceAllLiteralString(config, "{env.HOME}")
	config = strings.ReplaceAll(config, "/etc/caddy/banned.txt", WriteFile(t, "banned.txt", ""))
	config = strings.ReplaceAll(config, "/etc/caddy/upstreams.txt", WriteFile(t, "upstreams.txt", "127.0.0.1:1"))
	return strings.ReplaceAll(config, "/var/log/", filepath.Dir(cert.CertFile)+"/")
}
