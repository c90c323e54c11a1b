package httpservice

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddy-ioloop/ioloop/layer4"
)

const linePlaceholder = "l4.line"

// A template is a text whose placeholders each know how to be escaped for their place.
type template []part

type part struct {
	layer4.Part
	escape escaper // nil for fixed text
}

func escapeAll(parts layer4.Template, escape escaper) template {
	t := make(template, len(parts))
	for i, p := range parts {
		t[i].Part = p
		if p.Name != "" {
			t[i].escape = escape
		}
	}
	return t
}

func (t template) expand(out []byte, c *layer4.Client, line []byte) ([]byte, error) {
	for i := range t {
		p, value := &t[i], line
		if p.escape == nil {
			out = append(out, p.Text...)
			continue
		}
		if p.Value != nil {
			text, _ := p.Value(c)
			value = []byte(text)
		}
		var err error
		out, err = p.escape(out, value)
		if err != nil {
			return out, fmt.Errorf("%w: {%s} %w", ErrUnusable, p.Name, err)
		}
	}
	return out, nil
}

// sample has a letter for each placeholder, which is valid only where escaped text is.
func (t template) sample() string {
	var text strings.Builder
	for _, p := range t {
		text.WriteString(p.Text)
		if p.escape != nil {
			text.WriteByte('x')
		}
	}
	return text.String()
}

func (t template) require(ctx caddy.Context) {
	for _, p := range t {
		layer4.Template{p.Part}.Require(ctx)
	}
}

func (t template) usesLine() bool {
	return slices.ContainsFunc(t, func(p part) bool { return p.Name == linePlaceholder })
}

// wordInBraces is no placeholder, since it has no dot, but in a URL it was meant for one.
var wordInBraces = regexp.MustCompile(`\{\w+\}`)

func compileURL(text string, own []string) (template, error) {
	if word := wordInBraces.FindString(text); word != "" {
		return nil, fmt.Errorf("there is no placeholder %s; write its whole name, which starts with l4., or %%7B and %%7D for braces", word)
	}
	parts, err := layer4.CompileTemplate(text, own...)
	if err != nil {
		return nil, err
	}
	t := escapeAll(parts, appendPathSegment)
	for i, p := range t {
		if p.escape == nil {
			continue
		}
		_, afterScheme, _ := strings.Cut(t[:i].sample(), "://")
		_, query, inQuery := strings.Cut(afterScheme, "?")
		switch {
		case !strings.ContainsAny(afterScheme, "/?"):
			return nil, fmt.Errorf("{%s} would let a client choose the scheme, host or port; "+
				"move it to the path or the query, as in http://localhost:8080/{%[1]s}", p.Name)
		case inQuery && !endsInValue(query):
			return nil, fmt.Errorf("{%s} would name a query parameter; make it a value, as in ?name={%[1]s}", p.Name)
		case inQuery:
			t[i].escape = appendQueryValue
		}
	}

	sample := t.sample()
	if strings.Contains(sample, "#") {
		return nil, errors.New("the URL has a #, and what follows one is never sent; remove it, or write %23")
	}
	if _, err := url.PathUnescape(sample); err != nil {
		return nil, fmt.Errorf("the URL has an %w; write %%25 for a percent sign", err)
	}
	return t, nil
}

// endsInValue reports whether what follows the start of a query or a form is a parameter's value.
func endsInValue(start string) bool {
	return strings.LastIndex(start, "=") > strings.LastIndex(start, "&")
}

func compileBody(text, contentType string, own []string) (template, error) {
	parts, err := layer4.CompileTemplate(text, own...)
	switch {
	case err != nil:
		return nil, err
	case len(parts) <= 1: // fixed text, or one value as it came
		return escapeAll(parts, appendVerbatim), nil
	case IsJSON(contentType):
		t := escapeAll(parts, appendJSONString)
		if !json.Valid([]byte(t.sample())) {
			return nil, errors.New(`it must be JSON with its placeholders inside strings, as in {"name": "{l4.line}"}`)
		}
		return t, nil
	case mediaType(contentType) == "application/x-www-form-urlencoded":
		t := escapeAll(parts, appendQueryValue)
		for i, p := range t {
			if p.escape != nil && !endsInValue(t[:i].sample()) {
				return nil, fmt.Errorf("{%s} would name a form's field; make it a value, as in name={%[1]s}", p.Name)
			}
		}
		return t, nil
	}
	return nil, errors.New("its placeholders cannot be escaped; make one of them the whole body, " +
		"or add header Content-Type with application/json or application/x-www-form-urlencoded")
}

// IsJSON reports whether a Content-Type says JSON.
func IsJSON(contentType string) bool {
	media := mediaType(contentType)
	return media == "application/json" || strings.HasSuffix(media, "+json")
}

func mediaType(contentType string) string {
	media, _, _ := strings.Cut(contentType, ";")
	return strings.ToLower(strings.TrimSpace(media))
}
