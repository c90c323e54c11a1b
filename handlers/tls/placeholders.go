package tls

import (
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"strconv"
	"strings"

	"github.com/caddyserver/caddy/v2/modules/caddytls"

	"github.com/caddy-ioloop/ioloop/layer4"
)

var source = &layer4.Source{Providers: "the tls handler"}

func init() {
	for name, value := range stateFields {
		layer4.RegisterPlaceholder("l4.tls."+name, source, func(c *layer4.Client) (string, bool) {
			if state := c.TLS(); state != nil {
				return value(state), true
			}
			return "", false
		})
	}
	layer4.RegisterPlaceholders("l4.tls.client.", source, func(rest string) layer4.Placeholder {
		value := certificateField(rest)
		if value == nil {
			return nil
		}
		return func(c *layer4.Client) (string, bool) {
			if state := c.TLS(); state != nil && len(state.PeerCertificates) > 0 {
				return value(state.PeerCertificates[0])
			}
			return "", false
		}
	})
}

var stateFields = map[string]func(*tls.ConnectionState) string{
	"version":      func(s *tls.ConnectionState) string { return caddytls.ProtocolName(s.Version) },
	"cipher_suite": func(s *tls.ConnectionState) string { return tls.CipherSuiteName(s.CipherSuite) },
	"proto":        func(s *tls.ConnectionState) string { return s.NegotiatedProtocol },
	"proto_mutual": func(*tls.ConnectionState) string { return "true" }, // crypto/tls agrees to no other kind
	"resumed":      func(s *tls.ConnectionState) string { return strconv.FormatBool(s.DidResume) },
	"ech":          func(s *tls.ConnectionState) string { return strconv.FormatBool(s.ECHAccepted) },
}

type certificate = *x509.Certificate

var (
	certificateTexts = map[string]func(certificate) string{
		"serial":                 func(c certificate) string { return c.SerialNumber.String() },
		"fingerprint":            func(c certificate) string { return fmt.Sprintf("%x", sha256.Sum256(c.Raw)) },
		"public_key":             func(c certificate) string { return fmt.Sprintf("%x", publicKey(c)) },
		"public_key_sha256":      func(c certificate) string { return fmt.Sprintf("%x", sha256.Sum256(publicKey(c))) },
		"certificate_der_base64": func(c certificate) string { return base64.StdEncoding.EncodeToString(c.Raw) },
		"certificate_pem": func(c certificate) string {
			return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: c.Raw}))
		},
	}
	certificateLists = map[string]func(certificate) []string{
		"san.dns_names": func(c certificate) []string { return c.DNSNames },
		"san.emails":    func(c certificate) []string { return c.EmailAddresses },
		"san.ips":       func(c certificate) []string { return texts(c.IPAddresses) },
		"san.uris":      func(c certificate) []string { return texts(c.URIs) },
	}
)

func init() {
	addNameFields("subject", func(c certificate) *pkix.Name { return &c.Subject })
	addNameFields("issuer", func(c certificate) *pkix.Name { return &c.Issuer })
}

func addNameFields(prefix string, name func(certificate) *pkix.Name) {
	certificateTexts[prefix] = func(c certificate) string { return name(c).String() }
	certificateTexts[prefix+".common_name"] = func(c certificate) string { return name(c).CommonName }
	certificateTexts[prefix+".serial"] = func(c certificate) string { return name(c).SerialNumber }
	certificateLists[prefix+".organization"] = func(c certificate) []string { return name(c).Organization }
	certificateLists[prefix+".organizational_unit"] = func(c certificate) []string { return name(c).OrganizationalUnit }
	certificateLists[prefix+".country"] = func(c certificate) []string { return name(c).Country }
	certificateLists[prefix+".province"] = func(c certificate) []string { return name(c).Province }
	certificateLists[prefix+".locality"] = func(c certificate) []string { return name(c).Locality }
	certificateLists[prefix+".street_address"] = func(c certificate) []string { return name(c).StreetAddress }
	certificateLists[prefix+".postal_code"] = func(c certificate) []string { return name(c).PostalCode }
}

// certificateField returns nil for a field that no certificate has. A list is
// written as Caddy writes it, [a b], and a number after it picks one element.
func certificateField(field string) func(certificate) (string, bool) {
	if text := certificateTexts[field]; text != nil {
		return func(c certificate) (string, bool) { return text(c), true }
	}
	if list := certificateLists[field]; list != nil {
		return func(c certificate) (string, bool) { return fmt.Sprint(list(c)), true }
	}
	dot := strings.LastIndexByte(field, '.')
	list := certificateLists[field[:max(dot, 0)]]
	i, err := strconv.Atoi(field[dot+1:])
	if list == nil || err != nil || i < 0 {
		return nil
	}
	return func(c certificate) (string, bool) {
		if elements := list(c); i < len(elements) {
			return elements[i], true
		}
		return "", false
	}
}

// publicKey returns the key without its algorithm, as Caddy's placeholders of the same name do.
func publicKey(c certificate) []byte {
	var info struct {
		Algorithm pkix.AlgorithmIdentifier
		Key       asn1.BitString
	}
	_, _ = asn1.Unmarshal(c.RawSubjectPublicKeyInfo, &info) // crypto/x509 has parsed it already
	return info.Key.Bytes
}

func texts[T fmt.Stringer](values []T) []string {
	list := make([]string, len(values))
	for i, value := range values {
		list[i] = value.String()
	}
	return list
}
