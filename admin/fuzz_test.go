package admin

import (
	"encoding/json"
	"net/netip"
	"net/url"
	"regexp"
	"testing"

	"github.com/caddy-ioloop/ioloop/internal/observe"
)

func FuzzQuery(f *testing.F) {
	for _, seed := range []string{"", "client=10.0.0.0/8&limit=0", "client={env.HOME}", "min_age=1.5d&server=:1", "upstream=a&upstream=b", "limit=-1", "%zz"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, query string) {
		values, _ := url.ParseQuery(query)
		limit, _ := takeLimit(values, defaultLimit)
		holds, err := parseFilters(values)
		if limit < 0 || (err == nil) == (holds == nil) {
			t.Fatalf("got the limit %d and the error %v", limit, err)
		}
		if err == nil {
			holds(observe.ConnInfo{Client: netip.MustParseAddrPort("10.0.0.1:1")})
		}
	})
}

func FuzzClientsTextStaysText(f *testing.F) {
	f.Add("a\x1b[2J\u009b31m\r\n\x7f\u202e\xff\U0001F600\\\"", uint8(80))
	unprintable := regexp.MustCompile(`[^ -~]`)
	f.Fuzz(func(t *testing.T, text string, width uint8) {
		list := connectionList{1, []connection{{ServerName: text}}}
		table := screen{width: int(width)}.connections(list)
		if found := unprintable.FindAllString(table, -1); len(found) > 3 || regexp.MustCompile(`[^ -~\n]`).MatchString(table) {
			t.Errorf("the table is %q", table)
		}

		encoded, _ := json.Marshal(text)
		escaped := asciiJSON(encoded)
		var decoded string
		if err := json.Unmarshal(escaped, &decoded); err != nil || decoded != string([]rune(text)) || unprintable.Match(escaped) {
			t.Errorf("the JSON is %q, which reads as %q with the error %v", escaped, decoded, err)
		}
	})
}
