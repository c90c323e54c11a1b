package matchers

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/miekg/dns"
	"golang.org/x/net/idna"

	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
)

// A DNSRule matches a question that has all the fields given. Letter case does not count.
type DNSRule struct {
	// Name may lack its final dot. A leading *. stands for one or more labels.
	Name string `json:"name,omitempty"`
	// Type is for example A, MX or TYPE65.
	Type string `json:"type,omitempty"`
	// Class is for example IN.
	Class string `json:"class,omitempty"`

	// NameRegexp may match the name with or without its final dot.
	NameRegexp  string `json:"name_regexp,omitempty"`
	TypeRegexp  string `json:"type_regexp,omitempty"`
	ClassRegexp string `json:"class_regexp,omitempty"`
}

// A dnsRule is all of a DNSRule but its name. Zero is any value.
type dnsRule struct {
	kind, class                            uint16
	namePattern, kindPattern, classPattern *regexp.Regexp
}

// dnsRules are kept by name, so that a long list costs what a short one does. Those with no name are under "".
type dnsRules struct {
	exact, below map[string][]dnsRule
}

func loadDNSRules(configs []*DNSRule) (dnsRules, error) {
	rules := dnsRules{map[string][]dnsRule{}, map[string][]dnsRule{}}
	for _, config := range configs {
		if config == nil {
			return rules, errors.New(`a rule is null; write for example {"name": "example.com"}`)
		}
		name, err := parseDNSName(config.Name)
		if err != nil {
			return rules, err
		}
		rule, err := config.load()
		if err != nil {
			return rules, err
		}
		if parent, wild := strings.CutPrefix(name, "*."); wild {
			rules.below[parent] = append(rules.below[parent], rule)
		} else {
			rules.exact[name] = append(rules.exact[name], rule)
		}
	}
	return rules, nil
}

var dnsName = regexp.MustCompile(`^(\*\.)?([-\w/]{1,63}\.)+$`)

func parseDNSName(text string) (string, error) {
	text, err := layer4.ExpandGlobals(text)
	switch {
	case err != nil || text == "" || text == "*" || text == "*.":
		return "", err
	case text == ".":
		return text, nil
	}
	name, err := idna.ToASCII(dns.CanonicalName(strings.ToLower(text)))
	if err != nil || !dnsName.MatchString(name) || len(name) >= maxDNSName {
		return "", fmt.Errorf("%q is not a domain name; write one to a rule, for example example.com or *.example.com", text)
	}
	return name, nil
}

func (config *DNSRule) load() (rule dnsRule, err error) {
	rule.kind, err = parseDNSCode("TYPE", config.Type, dns.StringToType)
	if err != nil {
		return rule, err
	}
	rule.class, err = parseDNSCode("CLASS", config.Class, dns.StringToClass)
	if err != nil {
		return rule, err
	}
	compile := func(pattern string) (compiled *regexp.Regexp) {
		if pattern != "" && err == nil {
			compiled, err = compilePattern("(?i)", pattern)
		}
		return compiled
	}
	rule.namePattern, rule.kindPattern, rule.classPattern = compile(config.NameRegexp), compile(config.TypeRegexp), compile(config.ClassRegexp)
	return rule, err
}

// parseDNSCode takes a name, or a number with or without the prefix of RFC 3597.
func parseDNSCode(prefix, text string, known map[string]uint16) (uint16, error) {
	text, err := layer4.ExpandGlobals(text)
	if err != nil || text == "" || text == "*" {
		return 0, err
	}
	upper := strings.ToUpper(text)
	if code := known[upper]; code != 0 {
		return code, nil
	}
	if code, err := strconv.ParseUint(strings.TrimPrefix(upper, prefix), 10, 16); err == nil && code != 0 {
		return uint16(code), nil
	}
	return 0, fmt.Errorf("%q is not a DNS %s; write one name to a rule, and then perhaps a type and a class, as in example.com MX IN", text, strings.ToLower(prefix))
}

// match takes the question's name as text, in lower case and with its final dot.
func (rules dnsRules) match(name string, q dnsQuestion) bool {
	holds := func(rule dnsRule) bool { return rule.holds(name, q) }
	if slices.ContainsFunc(rules.exact[name], holds) || slices.ContainsFunc(rules.exact[""], holds) {
		return true
	}
	for at, end := dns.NextLabel(name, 0); !end; at, end = dns.NextLabel(name, at) {
		if slices.ContainsFunc(rules.below[name[at:]], holds) {
			return true
		}
	}
	return false
}

func (r dnsRule) holds(name string, q dnsQuestion) bool {
	return (r.kind == 0 || r.kind == q.kind) && (r.class == 0 || r.class == q.class) &&
		(r.kindPattern == nil || r.kindPattern.MatchString(dns.Type(q.kind).String())) &&
		(r.classPattern == nil || r.classPattern.MatchString(dnsClassName(q.class))) &&
		(r.namePattern == nil || r.namePattern.MatchString(name) || r.namePattern.MatchString(strings.TrimSuffix(name, ".")))
}

// dnsClassName is needed because dns.Class calls ANY by its number, as it is a type too.
func dnsClassName(class uint16) string {
	return cmp.Or(dns.ClassToString[class], dns.Class(class).String())
}

func dnsRuleOption(into *[]*DNSRule) directive.Option {
	return func(line directive.Line) error {
		rule := new(DNSRule)
		fields := []*string{&rule.Name, &rule.Type, &rule.Class}
		if strings.HasSuffix(line.Name, "_regexp") {
			fields = []*string{&rule.NameRegexp, &rule.TypeRegexp, &rule.ClassRegexp}
		}
		if len(line.Args) == 0 || len(line.Args) > len(fields) {
			return line.Errorf("takes one name, and then perhaps a type and a class; write for example %s * MX IN", line.Name)
		}
		for i, arg := range line.Args {
			if arg != "*" {
				*fields[i] = arg
			}
		}
		if dns.StringToType[rule.Name] != 0 {
			return line.Errorf("%s is a type, and the name comes first; write %s * %[1]s", rule.Name, line.Name)
		}
		*into = append(*into, rule)
		return line.NoBlock()
	}
}
