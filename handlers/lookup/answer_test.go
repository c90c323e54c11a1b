package lookup

import (
	"encoding/json"
	"net/http"
	"testing"
)

func FuzzAnswer(f *testing.F) {
	f.Add(`{"upstream": "h:1"}`, "upstream")
	f.Add("\uFEFF"+`{"a.b": {"c": [1e400, true, null]}, "a": {"b": {}}}`+"\r\n", "a.b.c.1")
	f.Add(`{"": {"": ""}}`, ".")
	f.Add(`{}{}`, "")
	f.Add(`null`, "0")
	f.Fuzz(func(t *testing.T, body, path string) {
		a, err := parseAdmission(http.StatusOK, "application/json", []byte(body))
		if err != nil {
			if json.Valid([]byte(body)) && body[0] == '{' {
				t.Fatalf("an object is refused: %v", err)
			}
			return
		}
		text, found := field(a.fields, path)
		if want, isText := a.fields[path].(string); isText && (!found || text != want) {
			t.Errorf("got %q, want %q", text, want)
		}
		if nested, ok := field(map[string]any{"in": []any{a.fields}}, "in.0."+path); nested != text || ok != found {
			t.Errorf("the field is %q at the top and %q further down", text, nested)
		}
	})
}
