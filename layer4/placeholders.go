package layer4

import (
	"fmt"
	"strconv"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
)

// A Placeholder looks up a value of a client, and reports whether it has one.
type Placeholder func(*Client) (value string, ok bool)

// A Source says where the values of some placeholders come from. A module that gives them calls [Source.Provide].
type Source struct {
	// Providers names those modules for an error message, as in "an http matcher".
	Providers string

	// Await is for values that come from the client's first bytes. It says NeedMore while they are on their way.
	Await func(c *Client, peeked []byte) Verdict

	// AwaitProvides says that Await itself finds the values, so that a matcher that calls it needs no provider.
	AwaitProvides bool

	// IgnoreCase says that the values are names, in which letter case means nothing.
	IgnoreCase bool
}

// A registration makes a placeholder from what follows its registered name.
type registration struct {
	source  *Source
	compile func(rest string) Placeholder
}

var placeholders, placeholderFamilies = map[string]registration{}, map[string]registration{}

func init() {
	RegisterPlaceholder("l4.conn.id", nil, nonEmpty(func(c *Client) string { return strconv.FormatUint(c.id, 10) }))
	RegisterPlaceholder("l4.conn.remote_addr", nil, nonEmpty(func(c *Client) string { return eventloop.NetAddr(c.RemoteAddr()).String() }))
	RegisterPlaceholder("l4.conn.remote_ip", nil, nonEmpty((*Client).remoteIP))
	RegisterPlaceholder("l4.conn.local_addr", nil, nonEmpty(func(c *Client) string { return eventloop.NetAddr(c.LocalAddr()).String() }))
	RegisterPlaceholder("l4.conn.local_port", nil, nonEmpty((*Client).localPort))
}

// RegisterPlaceholder adds a placeholder, whose name has at least one dot and no braces. Call it
// from init. The source is nil for a value that every client has from the start.
func RegisterPlaceholder(name string, source *Source, p Placeholder) {
	placeholders[name] = registration{source, func(string) Placeholder { return p }}
}

// RegisterPlaceholders is RegisterPlaceholder for all names that start with prefix.
// The function is given the rest of a name, and returns nil if that cannot exist.
func RegisterPlaceholders(prefix string, source *Source, compile func(rest string) Placeholder) {
	placeholderFamilies[prefix] = registration{source, compile}
}

// findPlaceholder returns a Part with no Value if there is none of that name.
func findPlaceholder(name string) Part {
	end := len(name)
	found, ok := placeholders[name]
	for !ok && end > 1 { // the longest prefix wins
		end--
		found, ok = placeholderFamilies[name[:end]]
	}
	if !ok {
		return Part{}
	}
	value := found.compile(name[end:])
	if value != nil && found.source != nil {
		value = movable(name, value)
	}
	return Part{Name: name, Value: value, Source: found.source}
}

func unknownPlaceholder(name string, own []string) error {
	if name == "l4.conn.wrap_time" {
		return fmt.Errorf("ioloop does not have the placeholder {%s} of caddy-l4; %s", name, directive.AdviceForCaddyL4)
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

func nonEmpty(value func(*Client) string) Placeholder {
	return func(c *Client) (string, bool) {
		text := value(c)
		return text, text != ""
	}
}

// remoteIP is empty for a Unix socket.
func (c *Client) remoteIP() string {
	if address := c.RemoteAddr(); address.IsValid() {
		return address.Addr().String()
	}
	return ""
}

func (c *Client) localPort() string {
	if address := c.LocalAddr(); address.IsValid() {
		return strconv.Itoa(int(address.Port()))
	}
	return ""
}
