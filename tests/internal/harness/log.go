//go:build linux

package harness

import (
	"encoding/json"
	"fmt"
	"strings"
	"sync"
)

// Entry is one line of caddy's JSON log.
type Entry map[string]any

// Text returns a field as text, or "" if there is none.
func (e Entry) Text(field string) string {
	if e[field] == nil {
		return ""
	}
	return fmt.Sprint(e[field])
}

// Number returns a numeric field, or 0 if there is none.
func (e Entry) Number(field string) float64 {
	number, _ := e[field].(json.Number)
	value, _ := number.Float64()
	return value
}

func parseEntry(line string) (entry Entry) {
	decoder := json.NewDecoder(strings.NewReader(line))
	decoder.UseNumber()
	if decoder.Decode(&entry) != nil {
		return nil
	}
	return entry
}

// Output returns all that the process has written so far.
func (c *Caddy) Output() string {
	return c.log.String()
}

// Logs returns the entries so far whose JSON text holds all of the fragments, such as `"cause":"idle"`.
func (c *Caddy) Logs(fragments ...string) (entries []Entry) {
lines:
	for line := range strings.Lines(c.Output()) {
		for _, fragment := range fragments {
			if !strings.Contains(line, fragment) {
				continue lines
			}
		}
		if entry := parseEntry(line); entry != nil {
			entries = append(entries, entry)
		}
	}
	return entries
}

// WaitLog waits for the first entry that [Caddy.Logs] finds.
func (c *Caddy) WaitLog(fragments ...string) Entry {
	c.t.Helper()
	Eventually(c.t, fmt.Sprintf("a log entry with %q", fragments), func() bool { return len(c.Logs(fragments...)) > 0 })
	return c.Logs(fragments...)[0]
}

type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}
