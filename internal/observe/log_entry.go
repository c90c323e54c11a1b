package observe

import (
	"crypto/x509"
	"net/netip"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2/modules/caddytls"
	"go.uber.org/zap/zapcore"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/trace"
)

// AccessFields are the keys that an entry of the access log may have by itself, Caddy's included.
var AccessFields = []string{
	"level", "ts", "logger", "msg",
	"id", "remote_ip", "remote_port", "local_port", "network", "server", "route", "server_name", "tls_version", "client_subject",
	"upstream", "dial_duration", "retries", "bytes_in", "bytes_out", "duration", "cause", "closed_by", "error",
}

// A LogField is one that the config adds to the access log.
type LogField struct {
	Key   string
	Value layer4.Template
}

// expand leaves out the placeholders that have no value, and escapes the others, which may hold a client's text.
func (f LogField) expand(c *layer4.Client) string {
	if text, ok := f.Value.Fixed(); ok {
		return text
	}
	var text strings.Builder
	for _, part := range f.Value {
		text.WriteString(part.Text)
		if part.Value != nil {
			value, _ := part.Value(c)
			text.WriteString(layer4.Printable(value))
		}
	}
	return text.String()
}

// An Ending says how a connection ended.
type Ending struct {
	Cause eventloop.Cause
	Err   error
	By    string // client, upstream or ioloop, if it is known
}

// An accessEntry holds values as they are, so that the loop formats nothing but the config's own fields.
type accessEntry struct {
	ConnInfo
	Ending
	trace       *trace.Trace
	closedAt    time.Time
	localPort   uint16
	tlsVersion  uint16
	certificate *x509.Certificate // the client's
	appended    [][2]string       // keys and values
}

func newAccessEntry(known *layer4.Client, info ConnInfo, ending Ending, fields []LogField) accessEntry {
	e := accessEntry{ConnInfo: info, Ending: ending, trace: known.Trace(), closedAt: time.Now(), localPort: known.LocalAddr().Port()}
	if state := known.TLS(); state != nil && state.HandshakeComplete {
		e.tlsVersion = state.Version
		if len(state.PeerCertificates) > 0 {
			e.certificate = state.PeerCertificates[0]
		}
	}
	for _, field := range fields {
		e.appended = append(e.appended, [2]string{field.Key, field.expand(known)})
	}
	return e
}

// MarshalLogObject implements zapcore.ObjectMarshaler.
func (e *accessEntry) MarshalLogObject(fields zapcore.ObjectEncoder) error {
	addIfSet := func(key, value string) {
		if value != "" {
			fields.AddString(key, value)
		}
	}
	fields.AddUint64("id", e.ID)
	fields.AddString("remote_ip", IPText(e.Client.Addr()))
	fields.AddUint16("remote_port", e.Client.Port())
	if e.localPort != 0 {
		fields.AddUint16("local_port", e.localPort)
	}
	fields.AddString("network", e.Network)
	fields.AddString("server", e.Server)
	addIfSet("route", e.trace.Route)
	fields.AddString("server_name", layer4.Printable(e.ServerName))
	if e.tlsVersion != 0 {
		fields.AddString("tls_version", caddytls.ProtocolName(e.tlsVersion))
	}
	if e.certificate != nil {
		addIfSet("client_subject", layer4.Printable(e.certificate.Subject.String()))
	}
	fields.AddString("upstream", e.Upstream)
	if e.trace.DialDuration > 0 {
		fields.AddDuration("dial_duration", e.trace.DialDuration)
	}
	if e.trace.Dials > 1 {
		fields.AddInt("retries", e.trace.Dials-1)
	}
	fields.AddInt64("bytes_in", e.BytesIn)
	fields.AddInt64("bytes_out", e.BytesOut)
	fields.AddDuration("duration", e.Age)
	fields.AddString("cause", e.Cause.String())
	addIfSet("closed_by", e.By)
	if e.Err != nil {
		fields.AddString("error", layer4.Printable(e.Err.Error()))
	}
	for _, field := range e.appended {
		addIfSet(field[0], field[1])
	}
	return nil
}

// IPText is an address as logs give it: empty for a Unix socket's client.
func IPText(ip netip.Addr) string {
	if !ip.IsValid() {
		return ""
	}
	return ip.String()
}
