package matchers

import (
	"cmp"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
)

// This file refuses, in a Caddyfile, values that would load and then never match.

// warnIfMistyped is for such a value in JSON, where a saved config must keep loading.
func warnIfMistyped(err error) {
	if err != nil {
		caddy.Log().Named("ioloop").Warn("a matcher has a value that can never match", zap.Error(err))
	}
}

// readLine is directive.Read, which also refuses a shell's variables and quotes.
func readLine(d *caddyfile.Dispenser) (directive.Line, error) {
	line := directive.Read(d)
	return line, checkArgs(line)
}

func checkArgs(line directive.Line) error {
	err := line.CheckArgs()
	for _, inner := range line.Block() {
		err = cmp.Or(err, checkArgs(inner))
	}
	return err
}

// checked adds a check of each value to an option that reads a list.
func checked(into *[]string, option directive.Option, check func(string) error) directive.Option {
	return func(line directive.Line) error {
		before := len(*into)
		if err := option(line); err != nil {
			return err
		}
		for _, value := range (*into)[before:] {
			if err := checkKeyword(line.Name, value); err != nil {
				return line.Errorf("%w", err)
			}
			if err := check(value); err != nil {
				return line.Errorf("%w", err)
			}
		}
		return nil
	}
}

// checkKeyword refuses the start of another condition in the middle of a list.
func checkKeyword(option, value string) error {
	switch {
	case value == "not" || strings.HasPrefix(value, "!"):
		return fmt.Errorf("%s does not negate here; write not before %s", value, option)
	case slices.Contains([]string{"or", "||", "|"}, value):
		return fmt.Errorf("%s would be one more value; remove it, since any of a list's values matches", value)
	case slices.Contains([]string{"and", "&&", "sni", "sni_regexp", "alpn", "remote_ip", "local_ip"}, value):
		return fmt.Errorf("%s would be one more value; write a block, with each condition on a line of its own", value)
	}
	return nil
}

func namesOption(into *[]string) directive.Option {
	return checked(into, directive.List(into), checkName)
}

var (
	placeholder = regexp.MustCompile(`\{[a-z][^{}]*\.[^{}]*\}`)
	// A colon, a slash and a misplaced * are left to servername.Parse.
	notInNames = regexp.MustCompile(`[^-\w.*:/\x{80}-\x{10FFFF}]|[‘’“”„]`)
)

func checkName(name string) error {
	switch found := notInNames.FindString(placeholder.ReplaceAllString(name, "x")); {
	case found == "":
		return nil
	case found == "{" || found == "$" && strings.HasPrefix(name, "$"):
		return fmt.Errorf("%s would stay as it is written; for an environment variable, write {$%s}", name, strings.Trim(name, "${}"))
	case strings.ContainsAny(found, `^$\|()[]+?~`):
		return fmt.Errorf("no host's name has the %s of %s; write plain names, or a pattern after an option that ends in _regexp", found, name)
	default:
		return fmt.Errorf("no host's name has the %s of %s; remove it", found, name)
	}
}

func protocolsOption(into *[]string) directive.Option {
	return checked(into, directive.List(into), func(protocol string) error {
		meant, err := directive.ALPN(protocol)
		if err == nil && meant != protocol {
			return fmt.Errorf("clients do not call it %s; write %s", protocol, meant)
		}
		return err
	})
}

func rangesOption(into *[]string) directive.Option {
	return checked(into, directive.List(into), func(text string) error {
		if ip, err := netip.ParseAddr(text); err == nil && ip.IsUnspecified() {
			return fmt.Errorf("%s is one address, and not all; write %[1]s/0", text)
		}
		return nil
	})
}

// textsOption is for values that may hold spaces and commas.
func textsOption(into *[]string) directive.Option {
	return checked(into, directive.Strings(into), checkNoComma)
}

func checkNoComma(text string) error {
	if strings.HasSuffix(text, ",") {
		return fmt.Errorf("the comma would be part of %q; remove it", text)
	}
	return nil
}

// checkComparison takes the arguments of vars.
func checkComparison(key string, values []string) error {
	subject, _ := layer4.CompileTemplate(key)
	for i, value := range values {
		_, notRange := netip.ParsePrefix(value)
		switch last := i == len(values)-1; {
		case !last && slices.Contains([]string{"=", "==", "!=", "not"}, value):
			return fmt.Errorf("%s would be one more value; write vars %s <value>, or not vars %[2]s <value>", value, key)
		case !last && checkNoComma(value) != nil:
			return checkNoComma(value)
		case key == "{l4.conn.remote_ip}" && notRange == nil:
			return fmt.Errorf("compares text, so a range never matches; write remote_ip %s", value)
		case isName(subject) && strings.Contains(value, "*"):
			return fmt.Errorf("compares text, so %s never matches; use vars_regexp, or the protocol's own matcher", value)
		case isName(subject) && !strings.HasPrefix(value, "[") && checkName(value) != nil:
			return checkName(value)
		}
	}
	return nil
}
