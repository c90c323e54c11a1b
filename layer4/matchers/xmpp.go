package matchers

import (
	"bytes"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
)

const (
	xmppNamespace = "http://etherx.jabber.org/streams"
	maxXMPPTag    = 1024
	maxXMPPSpace  = 64
	byteOrderMark = "\xef\xbb\xbf"
)

// XMPP matches the header with which a client or a server opens an XML stream (RFC 6120, section 4).
type XMPP struct{}

// CaddyModule implements caddy.Module.
func (*XMPP) CaddyModule() caddy.ModuleInfo { return moduleInfo[XMPP]("xmpp") }

// Match implements layer4.Matcher.
func (*XMPP) Match(_ *layer4.Client, peeked []byte) layer4.Verdict {
	in := newCursor(peeked)
	in.optional(byteOrderMark)
	in.until('<', maxXMPPSpace, isXMLSpace)
	if in.optional("?xml") {
		in.until('>', maxXMPPTag, isInXMLTag)
		in.until('<', maxXMPPSpace, isXMLSpace)
	}
	in.literal("stream")
	in.optional(":stream")
	in.text(1, isXMLSpace)
	in.require(bytes.Contains(in.until('>', maxXMPPTag, isInXMLTag), []byte(xmppNamespace)))
	return in.verdict
}

func isXMLSpace(b byte) bool { return b == ' ' || b == '\t' || b == '\r' || b == '\n' }
func isInXMLTag(b byte) bool { return b != '<' && isText(b) || isXMLSpace(b) }

// UnmarshalCaddyfile reads `xmpp`.
func (*XMPP) UnmarshalCaddyfile(d *caddyfile.Dispenser) error { return directive.Read(d).Bare() }
