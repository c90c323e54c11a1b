package process

import (
	"crypto/x509"
	"net/netip"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2/modules/caddytls"
	"go.uber.org/zap/zapcore"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/clock"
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
		if text.WriteString(part.Text); part.Value != nil {
			value, _ := part.Value(c)
			text.WriteString(layer4.Printable(value))
		}
	}
	return text.String()
}

// An accessEntry holds values as they are, so that the loop formats nothing but the config's own fields.
type accessEntry struct {
	ConnInfo
	trace       *trace.Trace
	closedAt    time.Time
	cause       eventloop.Cause
	localPort   uint16
	tlsVersion  uint16
	certificate *x509.Certificate // the client's
	closedBy    string
	err         error
	appended    [][2]string // keys and values
}

func newAccessEntry(c client, cause eventloop.Cause, err error) accessEntry {
	now, known := time.Now(), c.known()
	e := accessEntry{
		ConnInfo: infoOf(c, clock.Now()), trace: known.Trace(), closedAt: now, cause: cause, err: err,
		localPort: known.LocalAddr().Port(), closedBy: closedBy(c, cause),
	}
	if state := known.TLS(); state != nil && state.HandshakeComplete {
		if e.tlsVersion = state.Version; len(state.PeerCertificates) > 0 {
			e.certificate = state.PeerCertificates[0]
		}
	}
	for _, field := range c.kept().server.LogFields {
		e.appended = append(e.appended, [2]string{field.Key, field.expand(known)})
	}
	return e
}

// closedBy names the side that ended a connection first. It is empty if that is not known, and for a session, which no peer ends.
func closedBy(c client, cause eventloop.Cause) string {
	stream, isStream := c.Socket().(*eventloop.Stream)
	switch {
	case !isStream, cause == eventloop.CauseNetworkError:
		return ""
	case cause == eventloop.CauseReset, cause == eventloop.CauseDone && stream.Loop().Host().PeerClosedFirst(stream):
		return "client"
	case cause == eventloop.CauseUpstreamCut, cause == eventloop.CauseDone && c.known().Upstream() != "":
		return "upstream"
	}
	return "ioloop"
}

// MarshalLogObject implements zapcore.ObjectMarshaler.
func (e *accessEntry) MarshalLogObject(fields zapcore.ObjectEncoder) error {
	addIfSet := func(key, value string) {
		if value != "" {
			fields.AddString(key, value)
		}
	}
	fields.AddUint64("id", e.ID)
	fields.AddString("remote_ip", ipText(e.Client.Addr()))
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
	fields.AddString("cause", e.cause.String())
	addIfSet("closed_by", e.closedBy)
	if e.err != nil {
		fields.AddString("error", layer4.Printable(e.err.Error()))
	}
	for _, field := range e.appended {
		addIfSet(field[0], field[1])
	}
	return nil
}

func ipText(ip netip.Addr) string {
	if !ip.IsValid() {
		return ""
	}
	return ip.String()
}
