package layer4

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
)

// A Template is a text with placeholders, compiled when the config loads.
type Template []Part

// A Part of a Template is fixed text or, if it has a Name, a placeholder.
type Part struct {
	Text string
	// Name is without its braces.
	Name string
	// Value is nil for a name that the caller of CompileTemplate fills in.
	Value Placeholder
	// Source is nil for a value that needs no provider.
	Source *Source
}

// placeholderSyntax wants a dotted name, so that the braces of JSON and of regular expressions stay text.
var placeholderSyntax = regexp.MustCompile(`\\[{}]|\{[A-Za-z][A-Za-z0-9_]*\.[^{}"]*\}`)

// CompileTemplate finds the placeholders in text. Caddy's global ones, such as
// {env.*} and {file.*}, are read now and become fixed text. The names in own are
// left for the caller to fill in. A backslash makes a brace text.
func CompileTemplate(text string, own ...string) (Template, error) {
	var t Template
	end := 0
	for _, span := range placeholderSyntax.FindAllStringIndex(text, -1) {
		t.addText(text[end:span[0]])
		found := text[span[0]:span[1]]
		end = span[1]
		if found[0] == '\\' {
			t.addText(found[1:])
			continue
		}

		name := found[1 : len(found)-1]
		if slices.Contains(own, name) {
			t = append(t, Part{Name: name})
		} else if part := findPlaceholder(name); part.Value != nil {
			t = append(t, part)
		} else if strings.HasPrefix(name, "time.now") {
			return nil, fmt.Errorf("%s would be the time when the config loaded, for every connection; remove it", found)
		} else if value, known := caddy.NewReplacer().Get(name); !known {
			return nil, unknownPlaceholder(name, own)
		} else if value == nil {
			return nil, fmt.Errorf("%s cannot be read; check that it exists and that Caddy may read it", found)
		} else {
			t.addText(caddy.ToString(value))
		}
	}
	t.addText(text[end:])
	return t, nil
}

func (t *Template) addText(text string) {
	switch last := len(*t) - 1; {
	case text == "":
	case last >= 0 && (*t)[last].Name == "":
		(*t)[last].Text += text
	default:
		*t = append(*t, Part{Text: text})
	}
}

// Fixed returns the template's text, if it is the same for every connection.
func (t Template) Fixed() (text string, ok bool) {
	if len(t) == 0 {
		return "", true
	}
	return t[0].Text, len(t) == 1 && t[0].Name == ""
}

// Awaits tells a Matcher that one of the template's values is still on its way. The Matcher
// must then say NeedMore, or its verdict would depend on how the input was cut.
func (t Template) Awaits(c *Client, peeked []byte) bool {
	return slices.ContainsFunc(t, func(part Part) bool {
		return part.Source != nil && part.Source.Await != nil && part.Source.Await(c, peeked) == NeedMore && !c.SawEOF()
	})
}

// anyClient is a *Client, or what embeds one.
type anyClient interface{ client() *Client }

func (c *Client) client() *Client { return c }

// Expand fills in the values of a *Client or a *Conn, as they are: the result is not escaped
// for any purpose. The error names the first placeholder that has no value, which the text then lacks.
func (t Template) Expand(of anyClient) (text string, err error) {
	if text, ok := t.Fixed(); ok {
		return text, nil
	}
	c := of.client()
	if len(t) == 1 && t[0].Value != nil { // which needs no copy
		if value, ok := t[0].Value(c); ok {
			return value, nil
		}
	}
	var expanded strings.Builder
	for _, part := range t {
		expanded.WriteString(part.Text)
		if part.Value == nil {
			if part.Name != "" && err == nil {
				err = fmt.Errorf("{%s} was left for the caller of CompileTemplate, so Expand cannot fill it in; range over the template's parts", part.Name)
			}
			continue
		}
		value, ok := part.Value(c)
		if !ok && err == nil {
			err = fmt.Errorf("{%s} has no value", part.Name)
		}
		expanded.WriteString(value)
	}
	return expanded.String(), err
}

// ExpandGlobals reads Caddy's global placeholders, for an option that cannot depend on
// the connection. It refuses an empty one: {env.HOST}:9000 would listen on every address.
func ExpandGlobals(text string) (expanded string, err error) {
	expanded = placeholderSyntax.ReplaceAllStringFunc(text, func(found string) string {
		t, problem := CompileTemplate(found)
		value, fixed := t.Fixed()
		switch {
		case problem != nil:
		case !fixed:
			problem = fmt.Errorf("%s cannot be used in %q, which is read when the config loads", found, text)
		case value == "":
			problem = fmt.Errorf("%s is empty; set it or remove it", found)
		}
		err = cmp.Or(err, problem)
		return value
	})
	return expanded, err
}
