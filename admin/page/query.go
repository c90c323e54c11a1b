package page

import (
	"net/url"
	"slices"
	"strings"

	"github.com/caddy-ioloop/ioloop/admin/internal/status"
)

// Unless all is asked for, these keep the page short however large the config is.
const (
	shownProblems = 6
	shownServers  = 20
	shownRoutes   = 10
	shownPools    = 50
	shownRows     = 20
)

// mostBans holds even if all is asked for, since there may be millions.
const mostBans = 1000

// A query is what the URL asks to see.
type query struct {
	Filter string
	words  []string        // of the filter, in lower case
	all    bool            // no list is shortened
	open   map[string]bool // the IDs of pools to unfold
}

func parseQuery(values url.Values) query {
	q := query{Filter: strings.TrimSpace(values.Get("q")), all: values.Has("all"), open: map[string]bool{}}
	q.words = strings.Fields(strings.ToLower(q.Filter))
	for id := range strings.FieldsSeq(values.Get("open")) {
		q.open[id] = true
	}
	return q
}

func (q query) filtered() bool { return len(q.words) > 0 }

// matches reports whether each word of the filter is in one of the texts.
func (q query) matches(texts ...string) bool {
	if !q.filtered() {
		return true
	}
	text := strings.ToLower(strings.Join(texts, " "))
	return !slices.ContainsFunc(q.words, func(word string) bool { return !strings.Contains(text, word) })
}

// link returns the URL of the same view, with one more parameter.
func (q query) link(key, value string) string {
	values := url.Values{key: {value}}
	if q.filtered() {
		values.Set("q", q.Filter)
	}
	if q.all {
		values.Set("all", "")
	}
	return "?" + values.Encode()
}

// shorten keeps the n worst items. They stay in their order, so that no row jumps when its state changes.
func shorten[T any](q query, items []T, n int, severity func(T) status.Severity) (kept []T, hidden int) {
	if q.all || len(items) <= n {
		return items, 0
	}
	places := make([]int, len(items))
	for i := range places {
		places[i] = i
	}
	slices.SortStableFunc(places, func(a, b int) int { return severity(items[b]).Compare(severity(items[a])) })
	for _, i := range slices.Sorted(slices.Values(places[:n])) {
		kept = append(kept, items[i])
	}
	return kept, len(items) - n
}
