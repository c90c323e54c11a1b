package starttls

import (
	"errors"

	"golang.org/x/crypto/cryptobyte"
	"golang.org/x/crypto/cryptobyte/asn1"
)

var errNotLDAP = errors.New("this is not an LDAP message")

// An element is one of BER's tags, with its content.
type element struct {
	tag     byte
	content []byte
}

// cutElement returns the first element and its size, which is 0 if it is not whole. It does not look inside, so nesting costs nothing.
// LDAP clients write lengths with more bytes than they need, which a DER parser refuses.
func cutElement(in []byte) (e element, size int, err error) {
	const longForm = 0x80
	if len(in) < 2 {
		return e, 0, nil
	}
	start, length := 2, uint64(in[1])
	if length >= longForm {
		digits := int(length - longForm)
		if digits == 0 || digits > 8 { // LDAP forbids the indefinite form
			return e, 0, errNotLDAP
		}
		start, length = start+digits, 0
		if len(in) < start {
			return e, 0, nil
		}
		for _, digit := range in[2:start] {
			length = length<<8 | uint64(digit)
		}
	}
	if length > uint64(len(in)-start) {
		return e, 0, nil
	}
	size = start + int(length)
	return element{in[0], in[start:size]}, size, nil
}

// fields returns the first n elements inside e. Those that it lacks are zero.
func (e element) fields(n int) []element {
	fields, rest := make([]element, n), e.content
	for i := range fields {
		var size int
		fields[i], size, _ = cutElement(rest)
		rest = rest[size:]
	}
	return fields
}

func (e element) is(tag byte, content string) bool {
	return e.tag == tag && string(e.content) == content
}

// encode returns an element whose content is the given parts.
func encode(tag byte, parts ...string) string {
	var b cryptobyte.Builder
	b.AddASN1(asn1.Tag(tag), func(b *cryptobyte.Builder) {
		for _, part := range parts {
			b.AddBytes([]byte(part))
		}
	})
	return string(b.BytesOrPanic()) // which only a tag of several bytes causes
}
