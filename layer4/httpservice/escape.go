package httpservice

import (
	"bytes"
	"errors"
	"unicode/utf8"
)

// An escaper appends a value so that it stays text in its place. Its error completes "the value ...".
type escaper func(out, value []byte) ([]byte, error)

const hexDigits = "0123456789ABCDEF"

var (
	errEmptySegment = errors.New("is empty, which would change the path")
	errDotSegment   = errors.New("has . or .. for a step, which would change the path")
	errControlByte  = errors.New("has a control character, which a header cannot carry")
	errNotUTF8      = errors.New("is not UTF-8, as JSON must be")
)

func appendVerbatim(out, value []byte) ([]byte, error) { return append(out, value...), nil }

// appendQueryValue leaves only RFC 3986's unreserved characters as they are.
func appendQueryValue(out, value []byte) ([]byte, error) {
	for _, b := range value {
		if 'a' <= b && b <= 'z' || 'A' <= b && b <= 'Z' || '0' <= b && b <= '9' || b == '-' || b == '.' || b == '_' || b == '~' {
			out = append(out, b)
		} else {
			out = append(out, '%', hexDigits[b>>4], hexDigits[b&0xf])
		}
	}
	return out, nil
}

// appendPathSegment refuses dots between slashes too: many servers, Caddy among them, unescape a path before they resolve those.
func appendPathSegment(out, value []byte) ([]byte, error) {
	if len(value) == 0 {
		return out, errEmptySegment
	}
	if bytes.IndexByte(value, '.') >= 0 {
		for step := range bytes.FieldsFuncSeq(value, func(r rune) bool { return r == '/' || r == '\\' }) {
			if string(step) == "." || string(step) == ".." {
				return out, errDotSegment
			}
		}
	}
	return appendQueryValue(out, value)
}

func appendHeaderValue(out, value []byte) ([]byte, error) {
	for _, b := range value {
		if b < ' ' || b == 0x7f {
			return out, errControlByte
		}
	}
	return append(out, value...), nil
}

func appendJSONString(out, value []byte) ([]byte, error) {
	if !utf8.Valid(value) {
		return out, errNotUTF8
	}
	for _, b := range value {
		switch {
		case b == '"' || b == '\\':
			out = append(out, '\\', b)
		case b < ' ':
			out = append(out, '\\', 'u', '0', '0', hexDigits[b>>4], hexDigits[b&0xf])
		default:
			out = append(out, b)
		}
	}
	return out, nil
}
