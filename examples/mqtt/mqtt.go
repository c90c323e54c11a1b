// Package mqtt is an ioloop matcher that recognizes an MQTT client by its client id.
package mqtt

import (
	"encoding/binary"
	"slices"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"golang.org/x/crypto/cryptobyte"

	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
)

func init() { caddy.RegisterModule(new(Matcher)) }

// Matcher matches the CONNECT packet of MQTT 3.1, 3.1.1 and 5.
type Matcher struct {
	// ClientIDs are the ids to match. With none, all match.
	ClientIDs []string `json:"client_ids,omitempty"`
}

// CaddyModule gives the matcher its name: mqtt.
func (*Matcher) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "ioloop.matchers.mqtt", New: func() caddy.Module { return new(Matcher) }}
}

// UnmarshalCaddyfile reads: mqtt { client_id <id>... }
func (m *Matcher) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	return directive.Read(d).OnlyOptions(directive.Options{"client_id": directive.Strings(&m.ClientIDs)})
}

// Match is asked again, with all the input so far, for as long as it says NeedMore.
func (m *Matcher) Match(c *layer4.Client, peeked []byte) layer4.Verdict {
	const connect = 0x10
	if len(peeked) == 0 {
		return layer4.NeedMore
	}
	size, n := binary.Uvarint(peeked[1:])
	switch {
	case peeked[0] != connect, n < 0, size > layer4.MaxPeek-5:
		return layer4.No
	case n == 0, len(peeked) < 1+n+int(size):
		return layer4.NeedMore
	}
	id, ok := clientID(peeked[1+n:][:size])
	if !ok || len(m.ClientIDs) > 0 && !slices.Contains(m.ClientIDs, id) {
		return layer4.No
	}
	c.Capture(clientIDKey{}, id)
	return layer4.Yes
}

// clientID reads a CONNECT packet, from after its length.
func clientID(packet cryptobyte.String) (_ string, ok bool) {
	var protocol, id cryptobyte.String
	var version uint8
	ok = packet.ReadUint16LengthPrefixed(&protocol) && (string(protocol) == "MQTT" || string(protocol) == "MQIsdp") &&
		packet.ReadUint8(&version) && packet.Skip(3) // the flags and the keep-alive time
	if ok && version >= 5 {
		properties, n := binary.Uvarint(packet)
		ok = n > 0 && properties <= uint64(len(packet)) && packet.Skip(n+int(properties))
	}
	ok = ok && packet.ReadUint16LengthPrefixed(&id)
	return string(id), ok
}

type clientIDKey struct{}

var source = &layer4.Source{Providers: "an mqtt matcher"}

func init() {
	layer4.RegisterPlaceholder("mqtt.client_id", source, func(c *layer4.Client) (string, bool) {
		id, ok := c.Value(clientIDKey{}).(string)
		return id, ok
	})
}

// Provision lets what follows the matcher in a config use {mqtt.client_id}.
func (*Matcher) Provision(ctx caddy.Context) error {
	source.Provide(ctx)
	return nil
}
