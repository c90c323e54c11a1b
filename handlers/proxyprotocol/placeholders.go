package proxyprotocol

import (
	"slices"
	"strconv"

	"github.com/pires/go-proxyproto"
	"github.com/pires/go-proxyproto/tlvparse"

	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/dial"
)

var source = &layer4.Source{Providers: "the proxy_protocol handler"}

func init() {
	layer4.RegisterPlaceholders("l4.proxy_protocol.tlv.", source, func(rest string) layer4.Placeholder {
		read := tlvReader(rest)
		if read == nil {
			return nil
		}
		return func(c *layer4.Client) (string, bool) { return read(dial.ReceivedTLVs(c)) }
	})
}

type tlvs = []proxyproto.TLV

// decodedTLVs are values that are inside a TLV, or are not text there.
var decodedTLVs = map[string]func(tlvs) (string, bool){
	"ssl_version": ofSSL(tlvparse.PP2SSL.SSLVersion),
	"ssl_cipher":  ofSSL(tlvparse.PP2SSL.SSLCipher),
	"ssl_cn": ofSSL(func(ssl tlvparse.PP2SSL) (string, bool) {
		if !ssl.Verified() { // anybody can make a certificate with any name
			return "", false
		}
		return ssl.ClientCN()
	}),
	"aws_vpce_id": func(all tlvs) (string, bool) {
		id := tlvparse.FindAWSVPCEndpointID(all)
		return id, id != ""
	},
	"azure_link_id": func(all tlvs) (string, bool) { return decimal(tlvparse.FindAzurePrivateEndpointLinkID(all)) },
	"gcp_psc_id":    func(all tlvs) (string, bool) { return decimal(tlvparse.ExtractPSCConnectionID(all)) },
}

// tlvReader returns nil if the name is of no TLV.
func tlvReader(name string) func(tlvs) (string, bool) {
	kind, isType := dial.TLVType(name)
	if !isType {
		return decodedTLVs[name]
	}
	return func(all tlvs) (string, bool) {
		if i := slices.IndexFunc(all, func(tlv proxyproto.TLV) bool { return tlv.Type == kind }); i >= 0 {
			return string(all[i].Value), true
		}
		return "", false
	}
}

func ofSSL(read func(tlvparse.PP2SSL) (string, bool)) func(tlvs) (string, bool) {
	return func(all tlvs) (string, bool) {
		if ssl, found := tlvparse.FindSSL(all); found {
			return read(ssl)
		}
		return "", false
	}
}

func decimal[T uint32 | uint64](n T, ok bool) (string, bool) {
	if !ok {
		return "", false
	}
	return strconv.FormatUint(uint64(n), 10), true
}
