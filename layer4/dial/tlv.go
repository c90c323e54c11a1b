package dial

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/pires/go-proxyproto"
	"github.com/pires/go-proxyproto/tlvparse"
	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/internal/escapes"
	"github.com/caddy-ioloop/ioloop/layer4"
)

const (
	// maxAuthority keeps a server name that is none out of the header.
	maxAuthority = 255
	// maxUniqueID is the specification's limit. HAProxy resets a connection whose header is over it.
	maxUniqueID = 128
)

var errLongUniqueID = fmt.Errorf("a unique_id may have at most %d bytes; shorten it", maxUniqueID)

func isLongUniqueID(tlv proxyproto.TLV) bool {
	return tlv.Type == proxyproto.PP2_TYPE_UNIQUE_ID && len(tlv.Value) > maxUniqueID
}

// A TLV is an extension of a PROXY header of version 2.
type TLV struct {
	// Type is a number up to 255, such as 0xE0, or alpn, authority, unique_id or netns.
	Type string `json:"type"`

	// Value may hold placeholders, and the escapes of a check's Send. If a placeholder has no value, the TLV is left out.
	Value string `json:"value"`
}

var tlvTypes = map[string]proxyproto.PP2Type{
	"alpn": proxyproto.PP2_TYPE_ALPN, "authority": proxyproto.PP2_TYPE_AUTHORITY,
	"unique_id": proxyproto.PP2_TYPE_UNIQUE_ID, "netns": proxyproto.PP2_TYPE_NETNS,
}

// TLVType reads a TLV's number, in decimal or after 0x, or the name of a common one.
func TLVType(text string) (proxyproto.PP2Type, bool) {
	text, base := strings.ToLower(text), 10
	if named, known := tlvTypes[text]; known {
		return named, true
	}
	if digits, isHex := strings.CutPrefix(text, "0x"); isHex {
		text, base = digits, 16
	}
	number, err := strconv.ParseUint(text, base, 8)
	return proxyproto.PP2Type(number), err == nil
}

func parseTLVType(text string) (proxyproto.PP2Type, error) {
	kind, ok := TLVType(text)
	if !ok {
		return 0, fmt.Errorf("%q is not a type; write a number such as 0xE0, or one of %s", text, strings.Join(slices.Sorted(maps.Keys(tlvTypes)), ", "))
	}
	if kind == proxyproto.PP2_TYPE_CRC32C {
		return 0, errors.New("type 3 is the header's checksum, which a config cannot give; choose another")
	}
	return kind, nil
}

type tlvTemplate struct {
	kind  proxyproto.PP2Type
	value layer4.Template
}

func compileTLVs(ctx caddy.Context, tlvs []TLV) (compiled []tlvTemplate, err error) {
	for _, tlv := range tlvs {
		kind, typeErr := parseTLVType(tlv.Type)
		text, escapeErr := escapes.Decode(tlv.Value)
		value, err := layer4.CompileTemplate(text)
		if err := cmp.Or(typeErr, escapeErr, err); err != nil {
			return nil, err
		}
		value.Require(ctx)
		if text, fixed := value.Fixed(); fixed && isLongUniqueID(proxyproto.TLV{Type: kind, Value: []byte(text)}) {
			ctx.Logger().Warn("proxy_protocol_tlv is left out of the header", zap.Error(errLongUniqueID))
		}
		compiled = append(compiled, tlvTemplate{kind, value})
	}
	longest := netip.AddrPortFrom(netip.IPv6Loopback(), 1)
	if _, err := formatHeader(2, longest, longest, false, fixedTLVs(compiled)); err != nil {
		return nil, fmt.Errorf("the values do not fit in a header of 64 KiB; shorten them (%w)", err)
	}
	return compiled, nil
}

// fixedTLVs are those that need no client.
func fixedTLVs(templates []tlvTemplate) (tlvs []proxyproto.TLV) {
	for _, t := range templates {
		if text, fixed := t.value.Fixed(); fixed {
			tlvs = append(tlvs, proxyproto.TLV{Type: t.kind, Value: []byte(text)})
		}
	}
	return slices.DeleteFunc(tlvs, isLongUniqueID)
}

type receivedKey struct{}

// SetReceivedTLVs keeps the TLVs of the header that a client came with, for a header of version 2 to pass on.
func SetReceivedTLVs(c *layer4.Client, tlvs []proxyproto.TLV) {
	tlvs = slices.DeleteFunc(tlvs, func(tlv proxyproto.TLV) bool { // which were about that header alone
		return tlv.Type == proxyproto.PP2_TYPE_CRC32C || tlv.Type == proxyproto.PP2_TYPE_NOOP
	})
	if len(tlvs) == 0 {
		c.SetValue(receivedKey{}, nil)
	} else {
		c.SetValue(receivedKey{}, tlvs)
	}
}

// ReceivedTLVs returns what SetReceivedTLVs kept. Do not change it.
func ReceivedTLVs(c *layer4.Client) []proxyproto.TLV {
	tlvs, _ := c.Value(receivedKey{}).([]proxyproto.TLV)
	return tlvs
}

// clientTLVs are those that came in, then what we have seen ourselves, then the config's. Each replaces an earlier one of its type.
func clientTLVs(c *layer4.Client, templates []tlvTemplate) []proxyproto.TLV {
	tlvs := slices.Clone(ReceivedTLVs(c))
	drop := func(kind proxyproto.PP2Type) {
		tlvs = slices.DeleteFunc(tlvs, func(tlv proxyproto.TLV) bool { return tlv.Type == kind })
	}
	set := func(kind proxyproto.PP2Type, value []byte) {
		if len(value) > 0 {
			drop(kind)
			tlvs = append(tlvs, proxyproto.TLV{Type: kind, Value: value})
		}
	}
	if name := c.ServerName(); len(name) <= maxAuthority {
		set(proxyproto.PP2_TYPE_AUTHORITY, []byte(name))
	}
	if state := c.TLS(); state != nil {
		set(proxyproto.PP2_TYPE_ALPN, []byte(state.NegotiatedProtocol))
		set(proxyproto.PP2_TYPE_SSL, describeTLS(state))
	}

	for _, t := range templates {
		drop(t.kind) // even if it gets no value: the upstream takes this type for ours
	}
	for _, t := range templates {
		if text, err := t.value.Expand(c); err == nil {
			tlvs = append(tlvs, proxyproto.TLV{Type: t.kind, Value: []byte(text)})
		}
	}
	if slices.ContainsFunc(tlvs, isLongUniqueID) {
		layer4.Log().Warn("a TLV is left out of a client's PROXY header", c.LogField(), zap.Error(errLongUniqueID))
	}
	return slices.DeleteFunc(tlvs, isLongUniqueID)
}

// describeTLS returns the SSL TLV's value. It names the client only by a certificate that has been verified.
func describeTLS(state *tls.ConnectionState) []byte {
	const notVerified = 1
	ssl := tlvparse.PP2SSL{Client: tlvparse.PP2_BITFIELD_CLIENT_SSL, Verify: notVerified, TLV: []proxyproto.TLV{
		{Type: proxyproto.PP2_SUBTYPE_SSL_VERSION, Value: []byte(strings.Replace(tls.VersionName(state.Version), " ", "v", 1))},
		{Type: proxyproto.PP2_SUBTYPE_SSL_CIPHER, Value: []byte(tls.CipherSuiteName(state.CipherSuite))},
	}}
	if len(state.PeerCertificates) > 0 {
		ssl.Client |= tlvparse.PP2_BITFIELD_CLIENT_CERT_SESS
		if !state.DidResume {
			ssl.Client |= tlvparse.PP2_BITFIELD_CLIENT_CERT_CONN
		}
	}
	if len(state.VerifiedChains) > 0 {
		ssl.Verify = 0
		if name := state.PeerCertificates[0].Subject.CommonName; name != "" {
			ssl.TLV = append(ssl.TLV, proxyproto.TLV{Type: proxyproto.PP2_SUBTYPE_SSL_CN, Value: []byte(name)})
		}
	}
	tlv, _ := ssl.Marshal() // fails only for a name of 64 KiB, and then there is no TLV
	return tlv.Value
}
