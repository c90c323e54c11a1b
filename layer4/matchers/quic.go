package matchers

import (
	"cmp"
	"encoding/json"
	"hash/maphash"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddy-ioloop/ioloop/internal/quicwire"
	"github.com/caddy-ioloop/ioloop/internal/tlswire"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/split"
)

var quicSource = &layer4.Source{Providers: "a quic matcher", Await: awaitQUIC, AwaitProvides: true, IgnoreCase: true}

// A quicHello is what routes know of a QUIC connection. It never changes.
type quicHello struct {
	tlswire.Hello
	version quicwire.Version
}

type quicKey struct{}

func init() {
	for name, field := range map[string]func(*quicHello) string{
		"l4.quic.tls.server_name": func(h *quicHello) string { return h.ServerName },
		"l4.quic.tls.version":     func(*quicHello) string { return "772" }, // the number of TLS 1.3, which QUIC requires
		"l4.quic.version":         func(h *quicHello) string { return h.version.String() },
	} {
		layer4.RegisterPlaceholder(name, quicSource, fieldOf(quicKey{}, field))
	}
}

type quicMemo struct {
	hello
	reader  quicwire.HelloReader
	begun   bool
	latest  uint64 // the hash of the datagram that the reader had last, which each matcher of a route brings
	verdict layer4.Verdict
}

var datagramSeed = maphash.MakeSeed()

// peekQUIC reads a session's hello once, however many matchers ask.
func peekQUIC(c *layer4.Client, datagram []byte) (*hello, layer4.Verdict) {
	if !c.IsDatagram() {
		return nil, layer4.No
	}
	memo := layer4.Memo[quicMemo](c)
	if !memo.begun {
		memo.begun, memo.latest = true, maphash.Bytes(datagramSeed, datagram)
		memo.verdict = memo.begin(c, datagram)
	} else if memo.verdict == layer4.NeedMore {
		if hash := maphash.Bytes(datagramSeed, datagram); hash != memo.latest {
			memo.latest, memo.verdict = hash, memo.read(c, datagram)
		}
	}
	return &memo.hello, memo.verdict
}

// begin takes a session's first datagram.
func (memo *quicMemo) begin(c *layer4.Client, datagram []byte) layer4.Verdict {
	if known := knownIDs.find(datagram); known != nil {
		split.Add(c.Session(), &quicSplitter{serverID: known.id, established: true})
		split.Prefer(c.Session(), known.upstream)
		return memo.found(c, known.hello)
	}
	verdict := memo.read(c, datagram)
	if verdict == layer4.No {
		split.Add(c.Session(), notQUIC{})
		split.AnswerIfUnrouted(c.Session(), quicwire.VersionNegotiation(datagram))
	} else {
		h, _ := quicwire.ParseHeader(datagram)
		split.Add(c.Session(), &quicSplitter{clientID: quicwire.NewID(h.Source), firstID: quicwire.NewID(h.Destination)})
	}
	return verdict
}

func (memo *quicMemo) read(c *layer4.Client, datagram []byte) layer4.Verdict {
	switch memo.reader.Add(datagram) {
	case tlswire.Partial:
		return layer4.NeedMore
	case tlswire.Whole:
		if parsed, ok := tlswire.ParseHello(memo.reader.Message()); ok {
			memo.message = memo.reader.Message()
			return memo.found(c, &quicHello{parsed, memo.reader.Version()})
		}
	case tlswire.NotHello:
	}
	return layer4.No
}

func (memo *quicMemo) found(c *layer4.Client, h *quicHello) layer4.Verdict {
	memo.Hello, memo.conn = h.Hello, c
	c.SetValue(quicKey{}, h)
	c.SetServerName(h.ServerName)
	c.Session().Host().AvoidFragments()
	return layer4.Yes
}

func awaitQUIC(c *layer4.Client, datagram []byte) layer4.Verdict {
	_, verdict := peekQUIC(c, datagram)
	return verdict
}

// QUIC matches a connection of version 1 or 2 by the ClientHello
// in its Initial packets. Its conditions and its JSON are those of [TLS].
type QUIC struct{ tls TLS }

// CaddyModule implements caddy.Module.
func (*QUIC) CaddyModule() caddy.ModuleInfo { return moduleInfo[QUIC]("quic") }

// MarshalJSON implements json.Marshaler.
func (m *QUIC) MarshalJSON() ([]byte, error) { return json.Marshal(&m.tls) }

// UnmarshalJSON implements json.Unmarshaler.
func (m *QUIC) UnmarshalJSON(text []byte) error { return json.Unmarshal(text, &m.tls) }

// Provision implements caddy.Provisioner.
func (m *QUIC) Provision(ctx caddy.Context) error {
	quicSource.Provide(ctx)
	return cmp.Or(requireDatagrams(ctx), m.tls.load(ctx))
}

// Match implements layer4.Matcher.
func (m *QUIC) Match(c *layer4.Client, datagram []byte) layer4.Verdict {
	h, verdict := peekQUIC(c, datagram)
	if verdict != layer4.Yes {
		return verdict
	}
	return verdictOf(m.tls.holds(h))
}

// MatchesDatagrams implements layer4.DatagramMatcher.
func (*QUIC) MatchesDatagrams() {}

// MatchesOnlyDatagrams implements layer4.DatagramOnlyMatcher.
func (*QUIC) MatchesOnlyDatagrams() {}

// OnlyServerNames implements layer4.ServerNameMatcher.
func (m *QUIC) OnlyServerNames() []string { return m.tls.OnlyServerNames() }

// PeekServerName implements layer4.ServerNameMatcher.
func (*QUIC) PeekServerName(c *layer4.Client, datagram []byte) (string, layer4.Verdict) {
	h, verdict := peekQUIC(c, datagram)
	if verdict != layer4.Yes {
		return "", verdict
	}
	return h.ServerName, verdict
}

// UnmarshalCaddyfile reads `quic [<condition>]`, or a block of conditions, as [TLS.UnmarshalCaddyfile] does.
func (m *QUIC) UnmarshalCaddyfile(d *caddyfile.Dispenser) error { return m.tls.UnmarshalCaddyfile(d) }

var (
	_ layer4.ServerNameMatcher = (*QUIC)(nil)
	_ caddy.Provisioner        = (*QUIC)(nil)
)
