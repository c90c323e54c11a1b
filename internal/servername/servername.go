// Package servername compares TLS server names with the names and wildcards of a config.
package servername

import (
	"fmt"
	"slices"
	"strings"

	"golang.org/x/net/idna"
)

// MaxLength is the most that DNS allows a name.
const MaxLength = 255

// Clean returns a client's name as an Index wants it.
func Clean(name string) string { return strings.ToLower(strings.TrimSuffix(name, ".")) }

// Parse returns a config's name as an Index wants it. A * stands for one label, and may only come first or after another.
func Parse(text string) (string, error) {
	name, err := idna.ToASCII(Clean(text))
	switch rest := split(name).rest; {
	case err != nil:
		return "", fmt.Errorf("%q is not a server name: %w", text, err)
	case strings.Contains(rest, "*"):
		return "", fmt.Errorf("%q has a * that is not a whole label at the start; write for example *.example.com", text)
	case len(name) > MaxLength || strings.ContainsAny(rest, "/ ,") || strings.Count(rest, ":") == 1,
		text != "" && slices.Contains(strings.Split(name, "."), ""):
		return "", fmt.Errorf("%q is not a server name; write the name alone, for example db.example.com", text)
	}
	return name, nil
}

// A pattern is a name with its leading wildcards counted, so that a lookup need build no text.
type pattern struct {
	wildcards int
	rest      string
}

func split(name string) (p pattern) {
	for name == "*" || strings.HasPrefix(name, "*.") {
		_, name, _ = strings.Cut(name, ".")
		p.wildcards++
	}
	p.rest = name
	return p
}

// An Index finds the first of many numbered names that a client's name matches. Its zero value is empty.
type Index struct {
	numbers      map[pattern][]int
	maxWildcards int
}

// Add takes a name from Parse. Numbers must not decrease from one call to the next.
func (x *Index) Add(name string, number int) {
	if x.numbers == nil {
		x.numbers = map[pattern][]int{}
	}
	p := split(name)
	x.numbers[p] = append(x.numbers[p], number)
	x.maxWildcards = max(x.maxWildcards, p.wildcards)
}

// Find takes a name from Clean, and returns the lowest number, no lower than from, that it matches.
func (x *Index) Find(name string, from int) (first int, found bool) {
	for wildcards := 0; ; wildcards++ {
		numbers := x.numbers[pattern{wildcards, name}]
		if i, _ := slices.BinarySearch(numbers, from); i < len(numbers) && (!found || numbers[i] < first) {
			first, found = numbers[i], true
		}
		label, rest, dotted := strings.Cut(name, ".")
		if label == "" || dotted && rest == "" || wildcards == x.maxWildcards {
			return first, found
		}
		name = rest
	}
}

// Has reports whether a name from Clean matches any.
func (x *Index) Has(name string) bool {
	_, found := x.Find(name, 0)
	return found
}
