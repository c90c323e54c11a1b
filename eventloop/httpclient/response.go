package httpclient

import (
	"iter"
	"strings"
)

// A Response is a server's final answer to a request.
type Response struct {
	Status int
	Header Header

	// ContentLength is the size that the body will have, or -1 if only its end will tell.
	// It is 0 for a response that can have none, such as that to HEAD.
	ContentLength int64

	// Body is whole, unless the request had an OnBody.
	Body []byte

	// URL is the request's, or that of the last redirect followed.
	URL string
}

// A Header is a response's fields as they came, one a line. They are looked up on demand.
type Header string

// Get returns the value of the first field of that name, in any letter case, or "".
func (h Header) Get(name string) string {
	for candidate, value := range h.All() {
		if sameName(candidate, name) {
			return value
		}
	}
	return ""
}

// All yields each field's name and value, in order.
func (h Header) All() iter.Seq2[string, string] {
	return func(yield func(name, value string) bool) {
		for line := range strings.Lines(string(h)) {
			if name, value, ok := strings.Cut(line, ":"); ok && !yield(name, trimSpace(value)) {
				return
			}
		}
	}
}

// trimSpace trims HTTP's white space, which is less than Unicode's.
func trimSpace(text string) string {
	for len(text) > 0 && isSpace(text[0]) {
		text = text[1:]
	}
	for len(text) > 0 && isSpace(text[len(text)-1]) {
		text = text[:len(text)-1]
	}
	return text
}

func isSpace(b byte) bool { return b == ' ' || b == '\t' || b == '\r' || b == '\n' }
