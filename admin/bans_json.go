package admin

import (
	"bufio"
	"bytes"
	"encoding/json"
	"io"
	"iter"

	"github.com/caddy-ioloop/ioloop/internal/root"
	"github.com/caddy-ioloop/ioloop/internal/state"
)

// An answer may have a million bans, so it is written a ban at a time.

// longList is a number of bans whose answer leaves memory that is worth giving back.
const longList = 10_000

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
