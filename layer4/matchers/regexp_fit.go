package matchers

import (
	"fmt"
	"regexp/syntax"
	"slices"
	"strings"

	"github.com/caddy-ioloop/ioloop/layer4"
)

// impossible is a length that no input has.
const impossible = 4 * layer4.MaxPeek

// checkFit refuses a pattern that nothing of its count can match.
func (m *Regexp) checkFit() error {
	tree, err := syntax.Parse(m.compiled.String(), syntax.Perl)
	if err != nil {
		return err
	}
	needed := shortestMatch(tree, func(literal string) bool { return !m.Hex || strings.Trim(literal, "0123456789ABCDEFabcdef") == "" })
	switch {
	case m.Hex && needed == impossible:
		return fmt.Errorf("%s cannot match hexadecimal digits; write them alone, as in ^CAFE", m.Pattern)
	case m.Hex:
		needed = (needed + 1) / 2
	}
	if needed > m.Count {
		return fmt.Errorf("%s cannot match %d bytes; give a count of at least %d after it", m.Pattern, m.Count, needed)
	}
	return nil
}

// checkNamePattern refuses a pattern that needs a character which no host's name has.
func checkNamePattern(pattern string) error {
	tree, err := syntax.Parse(placeholder.ReplaceAllString(pattern, "x"), syntax.Perl)
	inNames := func(literal string) bool { return checkName(literal) == nil && !strings.ContainsAny(literal, "*/") }
	if err == nil && shortestMatch(tree, inNames) == impossible {
		return fmt.Errorf(`no host's name fits %s; write the pattern with no slashes around it and single backslashes, as in ^db\d+\.example\.com$`, pattern)
	}
	return nil
}

// shortestMatch returns a number of characters that no match has fewer of.
func shortestMatch(tree *syntax.Regexp, possible func(literal string) bool) int {
	lengths, sum := make([]int, len(tree.Sub)), 0
	for i, sub := range tree.Sub {
		lengths[i] = shortestMatch(sub, possible)
		sum += lengths[i]
	}
	switch tree.Op {
	case syntax.OpLiteral:
		if !possible(string(tree.Rune)) {
			return impossible
		}
		return len(tree.Rune)
	case syntax.OpCharClass, syntax.OpAnyChar, syntax.OpAnyCharNotNL:
		return 1
	case syntax.OpConcat, syntax.OpCapture, syntax.OpPlus:
		return min(sum, impossible)
	case syntax.OpRepeat:
		return min(sum*tree.Min, impossible)
	case syntax.OpAlternate:
		return slices.Min(lengths)
	default:
		return 0
	}
}
