package filewatch

import (
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// newlines also drops the byte order marks of files that were joined.
var newlines = strings.NewReplacer("\r\n", "\n", "\r", "\n", "\ufeff", "")

// Text returns a file's content, as any editor saves it, in UTF-8 and with "\n" between its lines.
// A byte order mark says that it is UTF-16, as Windows PowerShell writes it.
func Text(content []byte) string {
	decoded, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), content) // which replaces what it cannot decode
	return newlines.Replace(string(decoded))
}
