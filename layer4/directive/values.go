package directive

import (
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/dustin/go-humanize"
)

// Value makes an Option that takes one argument, once. If parse refuses the
// argument, the error says that it is not what, and gives the example.
func Value[T any](into *T, what, example string, parse func(string) (T, bool)) Option {
	return Once(func(l Line) error {
		text, err := l.Arg(example)
		if err != nil {
			return err
		}
		value, ok := parse(text)
		if !ok {
			return l.Errorf("%q is not %s; write for example %s %s", text, what, l.Name, example)
		}
		*into = value
		return nil
	})
}

// Once refuses an option's second line, which would silently undo the first.
func Once(option Option) Option {
	seen := false
	return func(l Line) error {
		if seen {
			return l.Errorf("is given twice; keep one")
		}
		seen = true
		return option(l)
	}
}

// String reads a text that is not empty.
func String(into *string) Option {
	return Value(into, "a value", `"some text"`, func(text string) (string, bool) { return text, text != "" })
}

// Strings reads one or more texts, and adds them to those of earlier lines.
func Strings(into *[]string) Option {
	return func(l Line) error {
		if len(l.Args) == 0 {
			return l.Errorf("needs at least one value")
		}
		*into = append(*into, l.Args...)
		return l.NoBlock()
	}
}

// Flag reads an option that has no value.
func Flag(into *bool) Option {
	return func(l Line) error {
		*into = true
		return l.Bare()
	}
}

// Choice reads one of the given words, in any letter case.
func Choice(into *string, words ...string) Option {
	return Value(into, "one of "+strings.Join(words, ", "), words[0], func(text string) (string, bool) {
		text = strings.ToLower(text)
		return text, slices.Contains(words, text)
	})
}

// Count reads a whole number above zero.
func Count(into *int) Option {
	return Value(into, "a whole number above 0", "8", func(text string) (int, bool) {
		n, err := strconv.ParseInt(text, 10, 32)
		return int(n), err == nil && n > 0
	})
}

// decimalComma matches the comma of 1,5MB, which would be read as 15MB, and not that of 1,500.
var decimalComma = regexp.MustCompile(`^0,|,(\d{0,2}|\d{4,})(\D|$)`)

// Size reads a number of bytes above zero, with or without a unit.
func Size[T int | int64](into *T) Option {
	return Value(into, "a size above 0", "64KiB", func(text string) (T, bool) {
		n, err := humanize.ParseBytes(text)
		return T(n), err == nil && !decimalComma.MatchString(text) && n > 0 && n <= math.MaxInt
	})
}

// Duration reads a time above zero.
func Duration(into *caddy.Duration) Option {
	return Value(into, "a duration above 0", "5s", ParseDuration)
}

// ParseDuration is what Duration does to its argument.
func ParseDuration(text string) (caddy.Duration, bool) {
	d, err := caddy.ParseDuration(text)
	return caddy.Duration(d), err == nil && d > 0
}

// OrOff lets an option that is off by default say so, as `off` or `0`.
func OrOff(option Option) Option {
	return Once(func(l Line) error {
		if len(l.Args) == 1 && slices.Contains([]string{"off", "0", "0s"}, strings.ToLower(l.Args[0])) {
			return l.NoBlock()
		}
		return option(l)
	})
}
