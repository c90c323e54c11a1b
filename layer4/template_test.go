package layer4

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestTemplateReadsGlobalsOnceAndLeavesOtherBracesAlone(t *testing.T) {
	file := filepath.Join(t.TempDir(), "secret")
	if err := os.WriteFile(file, []byte("{l4.conn.id}\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	for text, want := range map[string]string{
		"":                                    "",
		"{env.TEST_WORD}-{l4.conn.id}":        "before-7",
		`{"id": {l4.conn.id}, "a.b": {}} {2}`: `{"id": 7, "a.b": {}} {2}`,
		`\{l4.conn.id\}`:                      "{l4.conn.id}",
		"{file." + file + "}":                 "{l4.conn.id}",
	} {
		t.Setenv("TEST_WORD", "before")
		template, err := CompileTemplate(text)
		if err != nil {
			t.Fatal(err)
		}
		t.Setenv("TEST_WORD", "after")
		if got, err := template.Expand(&Client{id: 7}); got != want || err != nil {
			t.Errorf("%s: got %q, %v; want %q", text, got, err, want)
		}
	}
}

func TestTemplateRefusesAPlaceholderThatCannotExist(t *testing.T) {
	for text, want := range map[string]string{
		"{l4.conn.remote_id}": "did you mean {l4.conn.remote_ip}?",
		"{http.request.host}": "no placeholder {http.request.host}",
		"{l4.line}":           "no placeholder {l4.line}",
		"{l4.conn.wrap_time}": "under layer4",
		"{file./no/such}":     "cannot be read",
		"{time.now.unix}":     "when the config loaded",
	} {
		if _, err := CompileTemplate(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got error %v, want one with %q", text, err, want)
		}
	}
}

type nameKey struct{}

func init() {
	RegisterPlaceholder("test.name", nil, func(c *Client) (string, bool) { return c.Value(nameKey{}).(string), true })
}

func FuzzTemplateKeepsTextAndExpandsNoValueTwice(f *testing.F) {
	f.Add("a.test:443", "{env.HOME}")
	f.Add(`{"id": {l4.conn.id}, "a.b": {}} {2} \{{env.HOME}`, "{l4.conn.id}")
	f.Fuzz(func(t *testing.T, text, name string) {
		if strings.Contains(text, "{file.") {
			t.Skip("it would read files")
		}
		c := new(Client)
		c.SetValue(nameKey{}, name)
		if template, err := CompileTemplate(text); err == nil {
			fixed, isFixed := template.Fixed()
			if global, err := ExpandGlobals(text); err == nil && (!isFixed || global != fixed) {
				t.Errorf("ExpandGlobals gave %q, and the template is %v", global, template)
			}
		}
		escaped := strings.NewReplacer("{", `\{`, "}", `\}`).Replace(text)
		template, err := CompileTemplate("{test.name}" + escaped)
		if err != nil {
			t.Fatal(err)
		}
		if got, _ := template.Expand(c); got != name+text {
			t.Errorf("got %q, want %q", got, name+text)
		}
	})
}

func TestExpandRefusesANameThatItsCallerWasToFillIn(t *testing.T) {
	template, err := CompileTemplate("a {my.line} b", "my.line")
	if err != nil {
		t.Fatal(err)
	}
	if _, err := template.Expand(new(Client)); err == nil || !strings.Contains(err.Error(), "{my.line}") {
		t.Errorf("got the error %v", err)
	}
}
