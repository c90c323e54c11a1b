package directive

import (
	"net/netip"
	"regexp"
	"strings"
)

// Habits from shells and other config files. A Caddyfile would take each as plain text.
var (
	bracedVariable = regexp.MustCompile(`\$\{(?:env\.)?([A-Z_][A-Z0-9_]*)(?::?-[^}]*)?\}`)
	bareVariable   = regexp.MustCompile(`^\$([A-Z][A-Z0-9_]+)(?:$|[:/])`)
	otherQuotes    = regexp.MustCompile(`(?:^| )(['‘’“”].*?['‘’“”]),?(?: |$)`)
	numericHost    = regexp.MustCompile(`^(?:\w+/|\w+://)?(\d+(?:\.\d+){2,}):\d+(?:$|[-/,])`)
)

// CheckArgs refuses arguments that would not mean what their writer meant: ${NAME}, text
// in single quotes, or a mistyped IP address with a port. [Line.Options] calls it.
// The error does not quote a line named password, credentials or via, which may hold a password.
func (l Line) CheckArgs() error {
	err := l.checkArgs()
	if err != nil && (l.Name == "password" || l.Name == "credentials" || l.Name == "via") {
		return l.Errorf("it would not be read as it is meant; put text in double quotes, and write a variable as {env.NAME}")
	}
	return err
}

func (l Line) checkArgs() error {
	var unquoted []string
	for i, text := range l.Args {
		variable := bracedVariable.FindStringSubmatch(text)
		if !l.quoted(i) {
			unquoted = append(unquoted, text)
			if variable == nil {
				variable = bareVariable.FindStringSubmatch(text)
			}
			if host := numericHost.FindStringSubmatch(text); host != nil {
				if _, err := netip.ParseAddr(host[1]); err != nil {
					return l.Errorf("%s is not an IP address; write four numbers from 0 to 255, with no leading zeros", host[1])
				}
			}
		}
		if variable != nil {
			return l.Errorf("%s would stay as it is written; for an environment variable, write {$%s}", strings.TrimRight(variable[0], ":/"), variable[1])
		}
	}
	if quoted := otherQuotes.FindStringSubmatch(strings.Join(unquoted, " ")); quoted != nil {
		return l.Errorf(`the quotes of %s would be part of the value; write "%s"`, quoted[1], strings.Trim(quoted[1], "'‘’“”"))
	}
	return nil
}

func (l Line) quoted(arg int) bool { return l.tokens[1+arg].Quoted() }

// List returns l's arguments, with commas taken as spaces. A value in quotes keeps its commas, and so does the inside of a path.
func (l Line) List() (values []string) {
	for i, text := range l.Args {
		switch {
		case l.quoted(i):
			values = append(values, text)
		case strings.Contains(text, "//"):
			values = append(values, strings.TrimSuffix(text, ","))
		default:
			values = append(values, strings.FieldsFunc(text, func(r rune) bool { return r == ',' })...)
		}
	}
	return values
}

// List is [Strings] for names or addresses, which may have commas between them.
func List(into *[]string) Option {
	return func(l Line) error {
		l.Args = l.List()
		return Strings(into)(l)
	}
}
