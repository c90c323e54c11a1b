package matchers

import (
	"math"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddy-ioloop/ioloop/internal/servername"
	"github.com/caddy-ioloop/ioloop/layer4"
)

const (
	// maxMinecraftHandshake leaves room for the player's profile, which a proxy may put after the host.
	maxMinecraftHandshake = 16 << 10
	minMinecraftHandshake = 6
)

type minecraftHandshake struct{ host string }

var minecraftMessage = newFirstMessage("a minecraft matcher", readMinecraft)

func init() {
	minecraftMessage.source.IgnoreCase = true
	minecraftMessage.placeholder("l4.minecraft.host", func(h *minecraftHandshake) string { return h.host })
}

// readMinecraft reads a length, the packet's ID of 0, a protocol version, a host, a port, and
// what the client wants: the server's status (1), to log in (2) or to arrive by a transfer (3).
func readMinecraft(in *cursor) minecraftHandshake {
	const afterHost = 2 + 1
	size := readVarInt(in, minMinecraftHandshake, maxMinecraftHandshake)
	start := len(in.rest)
	in.literal("\x00")
	readVarInt(in, 0, math.MaxUint32) // a client that only asks for the status may send -1
	hostSize := readVarInt(in, 0, size)
	in.require(int64(start-len(in.rest))+hostSize+afterHost == size)
	field := in.bytes(int(hostSize))
	in.bytes(2)
	in.number(1, 1, 3)
	if !in.ok() {
		return minecraftHandshake{}
	}
	// Mod loaders, proxies and DDoS filters add their own fields after these marks.
	host, _, _ := strings.Cut(string(field), "\x00")
	host, _, _ = strings.Cut(host, "///")
	host, _, _ = strings.Cut(host, `\\`)
	in.require(len(host) <= servername.MaxLength)
	return minecraftHandshake{strings.Clone(servername.Clean(host))}
}

// readVarInt reads seven bits from each of up to five bytes, the lowest first.
func readVarInt(in *cursor, low, high int64) (value int64) {
	const more, maxShift = 0x80, 28
	for shift := 0; in.ok(); shift += 7 {
		b := in.number(1, 0, math.MaxUint8)
		value |= int64(b&^more) << shift
		in.require(value <= high && (b < more || shift < maxShift))
		if b < more {
			break
		}
	}
	in.require(value >= low)
	return value
}

// Minecraft matches the handshake of a Java Edition client, of version 1.7 or later.
type Minecraft struct {
	// Hosts are what the player may have typed, with wildcards as in the tls matcher. Default: any.
	Hosts []string `json:"hosts,omitempty"`

	hosts *serverNames
}

// CaddyModule implements caddy.Module.
func (*Minecraft) CaddyModule() caddy.ModuleInfo { return moduleInfo[Minecraft]("minecraft") }

// Provision implements caddy.Provisioner.
func (m *Minecraft) Provision(ctx caddy.Context) (err error) {
	minecraftMessage.source.Provide(ctx)
	if m.Hosts != nil {
		m.hosts, err = newServerNames(m.Hosts)
	}
	return err
}

// Match implements layer4.Matcher.
func (m *Minecraft) Match(c *layer4.Client, peeked []byte) layer4.Verdict {
	host, verdict := m.PeekServerName(c, peeked)
	if verdict != layer4.Yes {
		return verdict
	}
	return verdictOf(m.hosts == nil || m.hosts.index.Has(host))
}

// OnlyServerNames implements layer4.ServerNameMatcher.
func (m *Minecraft) OnlyServerNames() []string {
	if m.hosts == nil {
		return nil
	}
	return m.hosts.names
}

// PeekServerName implements layer4.ServerNameMatcher.
func (*Minecraft) PeekServerName(c *layer4.Client, peeked []byte) (string, layer4.Verdict) {
	handshake, verdict := minecraftMessage.peek(c, peeked)
	if verdict != layer4.Yes {
		return "", verdict
	}
	return handshake.host, verdict
}

// UnmarshalCaddyfile reads `minecraft [<host>...]`.
func (m *Minecraft) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	line, err := readLine(d)
	switch {
	case err != nil:
		return err
	case len(line.Args) == 0:
		return line.NoBlock()
	}
	return namesOption(&m.Hosts)(line)
}

var (
	_ layer4.ServerNameMatcher = (*Minecraft)(nil)
	_ caddy.Provisioner        = (*Minecraft)(nil)
)
