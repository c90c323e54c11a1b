package tlswire

import (
	"golang.org/x/crypto/cryptobyte"

	"github.com/caddy-ioloop/ioloop/internal/servername"
)

// From RFC 8446, RFC 6066 and RFC 7301.
const (
	ServerNameExtension = 0
	ALPNExtension       = 16

	versionAndRandom = 2 + 32
	hostNameType     = 0
)

// A Hello is what routes ask of a ClientHello. crypto/tls can read one only by
// starting a handshake, which costs many times as much.
type Hello struct {
	ServerName string // as servername.Clean leaves it
	Protocols  []string
}

// ParseHello reads a handshake message, and keeps none of its bytes. A second name or
// list of protocols is malformed: we could route by one, and the upstream go by the other.
func ParseHello(message cryptobyte.String) (h Hello, wellFormed bool) {
	var body, skipped, extensions cryptobyte.String
	wellFormed = message.Skip(1) && message.ReadUint24LengthPrefixed(&body) &&
		body.Skip(versionAndRandom) &&
		body.ReadUint8LengthPrefixed(&skipped) && // the session's ID
		body.ReadUint16LengthPrefixed(&skipped) && // cipher suites
		body.ReadUint8LengthPrefixed(&skipped) && // compression methods
		(body.Empty() || body.ReadUint16LengthPrefixed(&extensions) && body.Empty())

	named := false
	for wellFormed && !extensions.Empty() {
		var kind uint16
		var data cryptobyte.String
		switch {
		case !extensions.ReadUint16(&kind) || !extensions.ReadUint16LengthPrefixed(&data):
			wellFormed = false
		case kind == ServerNameExtension:
			wellFormed, named = !named && h.parseServerName(data), true
		case kind == ALPNExtension:
			wellFormed = h.Protocols == nil && h.parseProtocols(data)
		}
	}
	return h, wellFormed
}

func (h *Hello) parseServerName(data cryptobyte.String) bool {
	var list, name, host cryptobyte.String
	if !data.ReadUint16LengthPrefixed(&list) {
		return false
	}
	for !list.Empty() {
		var kind uint8
		if !list.ReadUint8(&kind) || !list.ReadUint16LengthPrefixed(&name) || kind == hostNameType && host != nil {
			return false
		}
		if kind == hostNameType {
			host = name
		}
	}
	if len(host) > servername.MaxLength {
		return false
	}
	h.ServerName = servername.Clean(string(host))
	return true
}

func (h *Hello) parseProtocols(data cryptobyte.String) bool {
	var list, protocol cryptobyte.String
	if !data.ReadUint16LengthPrefixed(&list) {
		return false
	}
	h.Protocols = make([]string, 0, 2)
	for text := string(list); !list.Empty(); {
		if !list.ReadUint8LengthPrefixed(&protocol) {
			return false
		}
		end := len(text) - len(list)
		h.Protocols = append(h.Protocols, text[end-len(protocol):end])
	}
	return true
}

// JoinRecords returns what whole records carry. It copies only if there are several.
func JoinRecords(records []byte) []byte {
	if RecordSize(records) == len(records) {
		return records[HeaderSize:]
	}
	message := make([]byte, 0, len(records))
	for len(records) > 0 {
		size := RecordSize(records)
		message, records = append(message, records[HeaderSize:size]...), records[size:]
	}
	return message
}

// HelloSize returns the size of the ClientHello message that starts with these
// bytes, or 0 if they are too few to tell. It reports false for any other message.
func HelloSize(start []byte) (size int, ok bool) {
	const header = 4
	if len(start) >= header {
		size = header + int(start[1])<<16 + int(start[2])<<8 + int(start[3])
	}
	return size, len(start) == 0 || start[0] == clientHelloType
}

// InRecord puts a handshake message of at most 16 KiB in a record.
func InRecord(message []byte) []byte {
	return append([]byte{HandshakeRecord, 3, 1, byte(len(message) >> 8), byte(len(message))}, message...)
}
