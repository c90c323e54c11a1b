// Package escapes reads the backslash escapes with which a config spells bytes.
package escapes

import (
	"fmt"
	"regexp"
	"strconv"
)

var escape = regexp.MustCompile(`(?s)\\(x[0-9A-Fa-f]{2}|.?)`)

// Decode leaves \{ and \} for the placeholders' syntax.
func Decode(text string) (decoded string, err error) {
	decoded = escape.ReplaceAllStringFunc(text, func(found string) string {
		if found == `\{` || found == `\}` {
			return found
		}
		value, _, _, invalid := strconv.UnquoteChar(found, '"')
		if invalid != nil {
			err = fmt.Errorf(`%s is not an escape; write \r, \n, \t, \\ or for example \x00`, found)
		}
		return string([]byte{byte(value)})
	})
	return decoded, err
}
