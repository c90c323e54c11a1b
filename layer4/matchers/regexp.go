package matchers

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddy-ioloop/ioloop/layer4"
)

const defaultRegexpCount = 4

// Regexp matches a client's first bytes with a regular expression.
type Regexp struct {
	// Pattern is in Go's syntax.
	Pattern string `json:"pattern,omitempty"`

	// Count is how many bytes to wait for and match. Default: 4.
	Count int `json:"count,omitempty"`

	// Hex has the pattern see the bytes as hexadecimal digits, in either letter case.
	Hex bool `json:"hex,omitempty"`

	compiled *regexp.Regexp
	prefix   string // with which every match starts the input
	binary   bool   // the pattern names bytes above 127, as in \xFF
}

// CaddyModule implements caddy.Module.
func (*Regexp) CaddyModule() caddy.ModuleInfo { return moduleInfo[Regexp]("regexp") }

// Provision implements caddy.Provisioner.
func (m *Regexp) Provision(caddy.Context) error {
	err := m.compile()
	if err == nil {
		warnIfMistyped(m.checkFit())
	}
	return err
}

var highByte = regexp.MustCompile(`\\x[89a-fA-F][[:xdigit:]]`)

func (m *Regexp) compile() (err error) {
	m.Count = cmp.Or(m.Count, defaultRegexpCount)
	if m.Count < 0 || m.Count > layer4.MaxPeek {
		return fmt.Errorf("the count is %d; write a number from 1 to %d", m.Count, layer4.MaxPeek)
	}
	flags, perByte := "", 1
	if m.Hex {
		flags, perByte = "(?i)", 2
	}
	m.compiled, err = compilePattern(flags, m.Pattern)
	if err != nil {
		return err
	}
	m.prefix, m.binary = m.anchoredPrefix(), !m.Hex && highByte.MatchString(m.Pattern)
	if needed := (len(m.prefix) + perByte - 1) / perByte; needed > m.Count {
		return fmt.Errorf("%s cannot match %d bytes; give a count of at least %d after it", m.Pattern, m.Count, needed)
	}
	return nil
}

func compilePattern(flags, pattern string) (*regexp.Regexp, error) {
	pattern, err := expandPattern(pattern)
	if err != nil {
		return nil, err
	}
	if pattern == "" {
		return nil, errors.New("the pattern is empty; write for example ^PING")
	}
	return regexp.Compile(flags + pattern)
}

// anchoredPrefix returns the ASCII text that follows a leading ^.
func (m *Regexp) anchoredPrefix() string {
	tree, err := syntax.Parse(m.compiled.String(), syntax.Perl)
	if err != nil || tree.Op != syntax.OpConcat || tree.Sub[0].Op != syntax.OpBeginText {
		return ""
	}
	literal := tree.Sub[1]
	// A literal that ignores case is held in upper case, as the digits of subject are.
	if literal.Op != syntax.OpLiteral || literal.Flags&syntax.FoldCase != 0 && !m.Hex {
		return ""
	}
	ascii := 0
	for ascii < len(literal.Rune) && literal.Rune[ascii] < utf8.RuneSelf {
		ascii++
	}
	return string(literal.Rune[:ascii])
}

// Match implements layer4.Matcher.
func (m *Regexp) Match(c *layer4.Client, peeked []byte) layer4.Verdict {
	if len(peeked) >= m.Count || c.SawEOF() || c.IsDatagram() {
		subject := m.subject(peeked, m.Count)
		return verdictOf(m.compiled.Match(subject) || m.binary && m.compiled.Match(runePerByte(subject)))
	}
	if startsWith(m.subject(peeked, len(m.prefix)), m.prefix) == layer4.No {
		return layer4.No
	}
	return layer4.NeedMore
}

// MatchesDatagrams implements layer4.DatagramMatcher. The first one decides.
func (*Regexp) MatchesDatagrams() {}

// runePerByte lets \xFF match that byte, and not only the character U+00FF.
func runePerByte(in []byte) []byte {
	out := make([]byte, 0, 2*len(in))
	for _, b := range in {
		out = utf8.AppendRune(out, rune(b))
	}
	return out
}

// subject returns up to n bytes as the pattern sees them.
func (m *Regexp) subject(peeked []byte, n int) []byte {
	first := peeked[:min(len(peeked), n)]
	if m.Hex {
		return fmt.Appendf(nil, "%X", first)
	}
	return first
}

// UnmarshalCaddyfile reads `regexp <pattern> [<count>] [hex]`.
func (m *Regexp) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	line, err := readLine(d)
	if err != nil {
		return err
	}
	if len(line.Args) == 0 {
		return line.Errorf("needs a pattern; write for example regexp ^PING 4")
	}
	m.Pattern = line.Args[0]
	for _, arg := range line.Args[1:] {
		switch count, err := strconv.Atoi(arg); {
		case arg == "hex" && !m.Hex:
			m.Hex = true
		case err == nil && count > 0 && m.Count == 0:
			m.Count = count
		default:
			return line.Errorf("does not expect %q; write the pattern, then a count above 0, then perhaps hex", arg)
		}
	}
	if trial := *m; !globalPlaceholder.MatchString(strings.ReplaceAll(m.Pattern, `\`, "")) && trial.compile() == nil {
		if err := trial.checkFit(); err != nil {
			return line.Errorf("%w", err)
		}
	}
	return line.NoBlock()
}

var _ caddy.Provisioner = (*Regexp)(nil)
