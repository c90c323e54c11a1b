package admin

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"net/netip"
	"strings"

	"github.com/caddy-ioloop/ioloop/internal/root"
	"github.com/caddy-ioloop/ioloop/internal/state"
	"github.com/caddy-ioloop/ioloop/layer4/netaddr"
)

// A request or an answer may have a million bans. So both are handled a ban at a time, and not as whole lists of texts.

// longList is a number of bans whose request and answer leave memory that is worth giving back.
const longList = 10_000

// askedRanges are a request's ranges, or why one of them is not a range.
type askedRanges struct {
	prefixes []netip.Prefix
	err      error
}

// UnmarshalJSON reads a list of strings.
func (r *askedRanges) UnmarshalJSON(list []byte) error {
	r.prefixes = make([]netip.Prefix, 0, bytes.Count(list, []byte(`"`))/2)
	texts := json.NewDecoder(bytes.NewReader(list))
	if first, err := texts.Token(); first != json.Delim('[') {
		return err
	}
	for texts.More() {
		var text string
		if err := texts.Decode(&text); err != nil {
			return err
		}
		prefix, err := netaddr.ParseRange(strings.TrimSpace(text))
		if err != nil {
			r.err = fmt.Errorf("%q is not an IP address or range; write for example 192.0.2.0/24", text)
			break
		}
		r.prefixes = append(r.prefixes, prefix)
	}
	return nil
}

// A streamed answer writes its own JSON, in ASCII.
type streamed interface{ stream(io.Writer) error }

// A banStream is a banList whose bans are yet to be listed.
type banStream struct {
	bans   iter.Seq[state.Ban]
	closed int
}

func (s banStream) stream(w io.Writer) error {
	empty, err := json.Marshal(banList{Bans: []ban{}, Closed: s.closed, NotCovered: uncoveredAddresses()})
	if err != nil {
		return err
	}
	inside := bytes.IndexByte(empty, '[') + 1

	// A bufio.Writer keeps its first error for Flush.
	buffered, listed := bufio.NewWriter(w), 0
	_, _ = buffered.Write(empty[:inside])
	for b := range s.bans {
		encoded, err := json.Marshal(banOf(b))
		if err != nil {
			return err
		}
		_, _ = buffered.WriteString(textIf(listed > 0, ","))
		_, _ = buffered.Write(encoded)
		listed++
	}
	if listed > longList {
		state.Of(root.Process()).FreeMemorySoon()
	}
	_, _ = buffered.Write(append(asciiJSON(empty[inside:]), '\n'))
	return buffered.Flush()
}
