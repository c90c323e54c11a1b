package admin

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/caddy-ioloop/ioloop/internal/root"
	"github.com/caddy-ioloop/ioloop/internal/server"
	"github.com/caddy-ioloop/ioloop/internal/tracing"
	"github.com/caddy-ioloop/ioloop/internal/upgrade"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
	"github.com/caddy-ioloop/ioloop/layer4/netaddr"
	"github.com/caddy-ioloop/ioloop/layer4/trace"
)

const (
	tracePath = "/ioloop/trace"
	// traceCheck is how often a quiet trace looks for lost lines, and for an upgrade.
	traceCheck = 200 * time.Millisecond
)

// A traceEntry is one line of the answer: a client's, a count of lost lines, or the last.
type traceEntry struct {
	ID   uint64  `json:"id,omitempty"`
	Age  seconds `json:"age_seconds,omitempty"`
	Text string  `json:"text,omitempty"`
	Lost int64   `json:"lost,omitempty"`
	End  string  `json:"end,omitempty"` // "limit" or "upgrade"
}

// serveTrace answers with a line of JSON for each event, until the watcher leaves.
func serveTrace(w http.ResponseWriter, r *http.Request) error {
	if r.Method != http.MethodGet {
		return methods{http.MethodGet: nil}.ServeHTTP(w, r)
	}
	filter, limit, err := parseTraceQuery(r.URL.RawQuery)
	if err != nil {
		return refusal(http.StatusBadRequest, err)
	}
	// At each reload and at its exit, Caddy would wait for a request that the HTTP server still had.
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return refusal(http.StatusBadRequest, fmt.Errorf("a trace needs HTTP/1.1: %w", err))
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Time{}) // a connection that has failed fails the first write

	hub := tracing.Of(root.Process())
	watcher := hub.Watch(filter, limit)
	defer hub.Stop(watcher)

	left := make(chan struct{})
	go func() {
		_, _ = io.Copy(io.Discard, conn)
		close(left)
	}()
	_, _ = buffered.WriteString("HTTP/1.1 200 OK\r\nContent-Type: application/x-ndjson\r\nConnection: close\r\n\r\n")
	(&traceWriter{watcher: watcher, out: buffered.Writer, closesLeft: limit}).run(left)
	return nil
}

var traceFilters = []string{"client", "server", "server_name"}

func parseTraceQuery(raw string) (filter tracing.Filter, limit int, err error) {
	query, queryErr := url.ParseQuery(raw)
	limit, limitErr := takeLimit(query, 0)
	for name := range query {
		if !slices.Contains(traceFilters, name) {
			return filter, 0, fmt.Errorf("%q is not a filter of a trace; write %s or limit", name, strings.Join(traceFilters, ", "))
		}
	}
	_, filterErr := parseFilters(query)
	filter.Server, filter.ServerName = query.Get("server"), query.Get("server_name")
	err = cmp.Or(queryErr, limitErr, filterErr, checkServer(filter.Server))
	if err == nil && query.Has("client") {
		filter.Clients, err = netaddr.ParseRanges([]string{query.Get("client")}) // which has no placeholder, or it had been refused
	}
	return filter, limit, err
}

// checkServer refuses a mistyped server, whose empty trace would seem to say that no client comes.
func checkServer(wanted string) error {
	var known []string
	for _, s := range server.Of(root.Process()).Servers() {
		known = append(append(known, s.Name), s.Listen...)
	}
	if wanted == "" || slices.Contains(known, wanted) {
		return nil
	}
	slices.Sort(known)
	return fmt.Errorf("there is no server %q; %s", wanted, directive.Suggest(wanted, slices.Compact(known)))
}

// A traceWriter sends one watcher's lines. A write may block for as long as that watcher likes.
type traceWriter struct {
	watcher    *tracing.Watcher
	out        *bufio.Writer
	closesLeft int // with no limit, it is never 0 again
	ended      bool
}

func (t *traceWriter) run(left <-chan struct{}) {
	check := time.NewTicker(traceCheck)
	defer check.Stop()
	for t.out.Flush() == nil && !t.ended {
		select {
		case line := <-t.watcher.Lines():
			t.writeLine(line)
			t.writeQueued()
		case <-t.watcher.Done():
			t.writeQueued()
			t.end("limit")
		case <-check.C:
			t.writeLost()
			if upgrade.Of(root.Process()).UnderWay() {
				t.end("upgrade")
			}
		case <-left:
			return
		}
	}
}

func (t *traceWriter) writeQueued() {
	for range len(t.watcher.Lines()) {
		t.writeLine(<-t.watcher.Lines())
	}
	t.writeLost()
}

func (t *traceWriter) writeLine(line tracing.Line) {
	t.write(traceEntry{ID: line.ID, Age: line.Age.Seconds(), Text: line.String()})
	if line.Kind == trace.Closed {
		t.closesLeft--
		if t.closesLeft == 0 {
			t.end("limit")
		}
	}
}

func (t *traceWriter) writeLost() {
	if lost := t.watcher.TakeLost(); lost > 0 {
		t.write(traceEntry{Lost: lost})
	}
}

func (t *traceWriter) end(why string) {
	t.writeLost()
	t.write(traceEntry{End: why})
	t.ended = true
}

// write leaves its error to the next Flush.
func (t *traceWriter) write(entry traceEntry) {
	if !t.ended {
		encoded, _ := json.Marshal(entry) // it has only texts and numbers
		_, _ = t.out.Write(append(asciiJSON(encoded), '\n'))
	}
}
