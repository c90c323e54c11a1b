package httpservice

import (
	"encoding/json"
	"fmt"
	"net/url"
	"path"
	"strings"
	"testing"

	"golang.org/x/net/http/httpguts"
)

// Any line is refused, or is read back by the standard library as one value in its place.
func FuzzALineStaysText(f *testing.F) {
	for _, line := range []string{"a b+c&d=e#f?", `"},"x":"\`, "../a", "a..b/%2e", "é\x00\r\xff", "{env.HOME}", ""} {
		f.Add(line)
	}
	own := []string{linePlaceholder}
	compiled := func(t template, err error) template {
		if err != nil {
			f.Fatal(err)
		}
		return t
	}
	inPath := compiled(compileURL("http://a/b/{l4.line}/c", own))
	inQuery := compiled(compileURL("http://a/?q={l4.line}&x=0", own))
	inJSON := compiled(compileBody(`["{l4.line}", "x"]`, "application/json", own))

	f.Fuzz(func(t *testing.T, line string) {
		if text, err := inPath.expand(nil, nil, []byte(line)); err == nil {
			u, err := url.Parse(string(text))
			if err != nil || u.Path != "/b/"+line+"/c" || strings.Count(u.EscapedPath(), "/") != 3 || !strings.HasPrefix(path.Clean(u.Path), "/b/") {
				t.Errorf("the path is %q, %v", text, err)
			}
		}
		text, _ := inQuery.expand(nil, nil, []byte(line))
		if u, err := url.Parse(string(text)); err != nil || fmt.Sprint(u.Query()) != "map[q:["+line+"] x:[0]]" {
			t.Errorf("the query is %q, %v", text, err)
		}
		if text, err := inJSON.expand(nil, nil, []byte(line)); err == nil {
			var values []string
			if err := json.Unmarshal(text, &values); err != nil || len(values) != 2 || values[0] != line {
				t.Errorf("the JSON is %q, %v", text, err)
			}
		}
		if text, err := appendHeaderValue(nil, []byte(line)); err == nil && !httpguts.ValidHeaderFieldValue(string(text)) {
			t.Errorf("the header is %q", text)
		}
	})
}
