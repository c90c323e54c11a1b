package upstream

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"strings"

	"github.com/caddy-ioloop/ioloop/layer4/directive"
)

// A DynamicList has the JSON of each [Source]. One may be written with no list around it, as in Caddy's reverse_proxy.
type DynamicList []json.RawMessage

// UnmarshalJSON implements json.Unmarshaler.
func (list *DynamicList) UnmarshalJSON(encoded []byte) error {
	if bytes.HasPrefix(encoded, []byte("{")) {
		encoded = fmt.Appendf(nil, "[%s]", encoded)
	}
	return json.Unmarshal(encoded, (*[]json.RawMessage)(list))
}

// readDynamic reads: dynamic <source> ...
func (c *Config) readDynamic(l directive.Line) error {
	if len(l.Args) == 0 {
		return l.Errorf("needs a source; write for example dynamic a app.internal 8080, or dynamic file upstreams.txt")
	}
	config, err := sourceModules().read(l)
	c.Dynamic = append(c.Dynamic, config)
	return err
}

// ReadOptions reads the block of a source's line, which may have the source's own options and these:
//
//	resolvers <address>...
//	versions ipv4|ipv6...
//	<an upstream's options>
func (o *SourceOptions) ReadOptions(l directive.Line, own directive.Options) error {
	options := directive.Options{"resolvers": directive.List(&o.Resolver.Addresses), "versions": o.Versions.read}
	maps.Copy(options, own)
	return l.Options(o.with(options))
}

func (v *Versions) read(l directive.Line) error {
	for _, version := range l.List() {
		switch strings.ToLower(version) {
		case "ipv4":
			v.IPv4 = true
		case "ipv6":
			v.IPv6 = true
		default:
			return l.Errorf("%q is not an IP version; write ipv4, ipv6 or both", version)
		}
	}
	return directive.Strings(new([]string))(l)
}
