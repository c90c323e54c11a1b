package matchers

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddy-ioloop/ioloop/internal/filewatch"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
)

// expandEach reads the global placeholders in a list. Each line of one, such as a file's, is a value.
func expandEach(texts []string) (values []string, err error) {
	for _, text := range texts {
		expanded, err := layer4.ExpandGlobals(text)
		if err != nil {
			return nil, err
		}
		lines, err := valuesOf(text, expanded)
		if err != nil {
			return nil, err
		}
		values = append(values, lines...)
	}
	return values, nil
}

// valuesOf returns the values that a text stands for, given what its global placeholders have made of it.
func valuesOf(text, expanded string) ([]string, error) {
	if expanded == text {
		return []string{text}, nil
	}
	lines := splitLines(expanded)
	isOnePlaceholder := strings.HasPrefix(text, "{") && strings.Index(text, "}") == len(text)-1
	switch {
	case len(lines) == 0: // an empty list would allow anything, and an empty value any client that lacks one
		return nil, fmt.Errorf("%s is empty; set it or remove it", text)
	case len(lines) > 1 && !isOnePlaceholder:
		return nil, fmt.Errorf("%s has several lines, so its placeholder must stand alone; put the whole value on each line", text)
	}
	return lines, nil
}

// splitLines takes a text as any editor saves it. It leaves out blank lines, and the space around the others.
func splitLines(text string) (lines []string) {
	for line := range strings.Lines(filewatch.Text([]byte(text))) {
		line = strings.TrimSpace(line)
		if line != "" {
			lines = append(lines, line)
		}
	}
	return lines
}

// expandList is expandEach for words. One text may hold several, with spaces or commas between them.
func expandList(texts []string) ([]string, error) {
	texts, err := expandEach(texts)
	return splitList(texts), err
}

// splitList keeps a text that is empty.
func splitList(texts []string) (words []string) {
	for _, text := range texts {
		if text == "" {
			words = append(words, text)
		}
		words = append(words, strings.FieldsFunc(text, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })...)
	}
	return words
}

// numbersOption reads numbers from 0 to limit, in decimal or after 0x.
func numbersOption(into *[]uint16, limit uint64) directive.Option {
	return func(line directive.Line) error {
		var words []string
		if err := directive.List(&words)(line); err != nil {
			return err
		}
		for _, word := range words {
			n, err := parseNumber(word)
			if err != nil || n > limit {
				return line.Errorf("%q is not a number from 0 to %d; write each number by itself", word, limit)
			}
			*into = append(*into, uint16(n))
		}
		return nil
	}
}

// parseNumber does not take a leading zero for octal.
func parseNumber(text string) (uint64, error) {
	if digits, hex := strings.CutPrefix(strings.ToLower(text), "0x"); hex {
		return strconv.ParseUint(digits, 16, 32)
	}
	return strconv.ParseUint(text, 10, 32)
}

// choices returns the known words that the texts name in any letter case, or all of them if there are no texts.
func choices(option string, texts []string, known ...string) ([]string, error) {
	words, err := expandList(texts)
	if len(texts) == 0 {
		return known, nil
	}
	for i, word := range words {
		words[i] = strings.ToLower(word)
		if !slices.Contains(known, words[i]) {
			return nil, fmt.Errorf("%s: %q is unknown; %s", option, word, directive.Suggest(word, known))
		}
	}
	return words, err
}

// noneOrHas is for a list that, when it is not given, allows anything.
func noneOrHas[T comparable](list []T, value T) bool {
	return len(list) == 0 || slices.Contains(list, value)
}

// A textRule is a pair of options, <name> and <name>_regexp. With neither, it allows any text.
type textRule struct {
	exact   layer4.Template
	pattern *regexp.Regexp
}

func loadTextRule(ctx caddy.Context, option, exact, pattern string) (rule textRule, err error) {
	switch {
	case exact != "" && pattern != "":
		err = fmt.Errorf("cannot be used with %s_regexp; keep one", option)
	case pattern != "":
		rule.pattern, err = compilePattern("", pattern)
	case exact != "":
		rule.exact, err = layer4.CompileTemplate(exact)
		if err == nil && len(rule.exact) == 0 {
			err = errors.New(exact + " is empty; set it or remove it")
		}
		rule.exact.Require(ctx)
	}
	if err != nil {
		return rule, fmt.Errorf("%s: %w", option, err)
	}
	return rule, nil
}

func (r textRule) given() bool { return r.exact != nil || r.pattern != nil }

// allows takes a text that is empty if the client sent none.
func (r textRule) allows(c *layer4.Client, text string, equal func(wanted, text string) bool) bool {
	switch {
	case !r.given():
		return true
	case text == "":
		return false
	case r.pattern != nil:
		return r.pattern.MatchString(text)
	}
	wanted, err := r.exact.Expand(c)
	return err == nil && equal(wanted, text)
}

func identical(a, b string) bool { return a == b }

// readOptions reads a matcher that has a block of options, or one option on its own line.
func readOptions(d *caddyfile.Dispenser, options directive.Options) error {
	line, err := readLine(d)
	switch {
	case err != nil:
		return err
	case len(line.Args) > 0 && options[line.Args[0]] != nil:
		return options[line.Args[0]](line.Rest())
	case len(line.Args) > 0:
		return line.Errorf("%q is not one of its options; %s", line.Args[0], directive.Suggest(line.Args[0], slices.Collect(maps.Keys(options))))
	}
	return line.Options(options)
}
