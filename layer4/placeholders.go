package layer4

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
)

// A Placeholder looks up a value of a connection, and reports whether it has one.
type Placeholder func(*Conn) (value string, ok bool)

var (
	placeholders = map[string]Placeholder{
		"l4.conn.id":          always(func(c *Conn) string { return strconv.FormatUint(c.id, 10) }),
		"l4.conn.remote_addr": always(func(c *Conn) string { return eventloop.NetAddr(c.RemoteAddr()).String() }),
		"l4.conn.remote_ip":   nonEmpty((*Conn).remoteIP),
		"l4.conn.local_addr":  always(func(c *Conn) string { return eventloop.NetAddr(c.LocalAddr()).String() }),
		"l4.conn.local_port":  nonEmpty((*Conn).localPort),
		"l4.tls.server_name":  nonEmpty((*Conn).ServerName),
	}
	placeholderFamilies = map[string]func(rest string) Placeholder{}
)

// RegisterPlaceholder adds a placeholder, whose name has at least one dot and no braces. Call it from init.
func RegisterPlaceholder(name string, p Placeholder) { placeholders[name] = p }

// RegisterPlaceholders adds all placeholders whose names start with prefix. Call it from
// init. The function is given the rest of a name, and returns nil if that cannot exist.
func RegisterPlaceholders(prefix string, compile func(rest string) Placeholder) {
	placeholderFamilies[prefix] = compile
}

func findPlaceholder(name string) Placeholder {
	if p := placeholders[name]; p != nil {
		return p
	}
	for end := len(name) - 1; end > 0; end-- { // the longest prefix wins
		if compile := placeholderFamilies[name[:end]]; compile != nil {
			return compile(name[end:])
		}
	}
	return nil
}

func unknownPlaceholder(name string, own []string) error {
	if name == "l4.conn.wrap_time" || strings.HasPrefix(name, "l4.vars.") || strings.HasPrefix(name, "l4.regexp.") {
		return fmt.Errorf("ioloop does not have the placeholder {%s} of caddy-l4; %s", name, AdviceForCaddyL4)
	}
	var known []string
	for _, name := range own {
		known = append(known, "{"+name+"}")
	}
	for name := range placeholders {
		known = append(known, "{"+name+"}")
	}
	for prefix := range placeholderFamilies {
		known = append(known, "{"+prefix+"*}")
	}
	return fmt.Errorf("there is no placeholder {%s} here; %s", name, directive.Suggest("{"+name+"}", known))
}

func always(value func(*Conn) string) Placeholder {
	return func(c *Conn) (string, bool) { return value(c), true }
}

func nonEmpty(value func(*Conn) string) Placeholder {
	return func(c *Conn) (string, bool) {
		text := value(c)
		return text, text != ""
	}
}

// remoteIP is empty for a Unix socket.
func (c *Conn) remoteIP() string { return ipText(c.RemoteAddr().Addr()) }

func (c *Conn) localPort() string {
	if address := c.LocalAddr(); address.IsValid() {
		return strconv.Itoa(int(address.Port()))
	}
	return ""
}
