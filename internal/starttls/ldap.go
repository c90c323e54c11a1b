package starttls

import (
	"fmt"

	"github.com/caddy-ioloop/ioloop/internal/exchange"
)

// Tags.
const (
	berInteger    = 0x02
	berString     = 0x04
	berEnumerated = 0x0a
	berSequence   = 0x30
	berSet        = 0x31

	ldapSimplePassword = 0x80
	ldapRequestName    = 0x80
	ldapResponseName   = 0x8a

	ldapBind             = 0x60
	ldapBindResponse     = 0x61
	ldapUnbind           = 0x42
	ldapSearch           = 0x63
	ldapSearchEntry      = 0x64
	ldapSearchDone       = 0x65
	ldapAbandon          = 0x50
	ldapExtended         = 0x77
	ldapExtendedResponse = 0x78
)

// Result codes.
const (
	ldapSuccess                 = 0
	ldapProtocolError           = 2
	ldapConfidentialityRequired = 13
	ldapBusy                    = 51
	ldapUnavailable             = 52
)

const (
	oidStartTLS      = "1.3.6.1.4.1.1466.20037"
	oidDisconnection = "1.3.6.1.4.1.1466.20036"

	// ldapOwnID is free again for a client's messages once ours has been answered.
	ldapOwnID = "\x01"
)

// ldapResponses has the tag of each request's response.
var ldapResponses = map[byte]byte{
	ldapBind: ldapBindResponse, ldapSearch: ldapSearchDone, ldapExtended: ldapExtendedResponse,
	0x66: 0x67, // modify
	0x68: 0x69, // add
	0x4a: 0x6b, // delete
	0x6c: 0x6d, // rename
	0x6e: 0x6f, // compare
}

// LDAP is that of RFC 4511.
var LDAP = &Protocol{
	Name: "ldap",
	Request: exchange.Exchange{{
		Awaits:    "the response to StartTLS",
		Send:      ldapMessage(ldapOwnID, ldapExtended, encode(ldapRequestName, oidStartTLS)),
		Reply:     ldapReply(ldapExtendedResponse, func(code int) bool { return code == ldapSuccess }),
		BeforeTLS: true,
	}},
	// A server that forbids anonymous binds works if it says so.
	Check: exchange.Exchange{{
		Awaits: "the response to an anonymous bind",
		Send:   ldapMessage(ldapOwnID, ldapBind, encode(berInteger, "\x03"), encode(berString), encode(ldapSimplePassword)),
		Reply:  ldapReply(ldapBindResponse, func(code int) bool { return code != ldapBusy && code != ldapUnavailable }),
	}},
	Goodbye:  ldapMessage("\x02", ldapUnbind),
	TryLater: ldapDisconnection(ldapUnavailable, "no server is available; try again later"),

	greet:  func(string) string { return "" },
	answer: answerLDAP,
	abort:  func(reason string) string { return ldapDisconnection(ldapProtocolError, reason) },
}

func ldapMessage(id string, operation byte, parts ...string) string {
	return encode(berSequence, encode(berInteger, id), encode(operation, parts...))
}

func ldapResult(code byte, text string) string {
	return encode(berEnumerated, string([]byte{code})) + encode(berString) + encode(berString, text)
}

func ldapDisconnection(code byte, text string) string {
	return ldapMessage("\x00", ldapExtendedResponse, ldapResult(code, text), encode(ldapResponseName, oidDisconnection))
}

// cutLDAPMessage returns the first message and its size, which is 0 if it is not whole.
func cutLDAPMessage(in []byte) (id string, operation element, size int, err error) {
	if in[0] != berSequence {
		return "", operation, 0, errNotLDAP
	}
	message, size, err := cutElement(in)
	if size == 0 {
		return "", operation, 0, err
	}
	fields := message.fields(2)
	if fields[0].tag != berInteger || len(fields[0].content) == 0 || fields[1].tag == 0 {
		return "", operation, 0, errNotLDAP
	}
	return string(fields[0].content), fields[1], size, nil
}

func answerLDAP(_ string, in []byte) answer {
	id, request, size, err := cutLDAPMessage(in)
	a := answer{size: size, err: err}
	if size == 0 {
		return a
	}
	success, fields := ldapResult(ldapSuccess, ""), request.fields(3)
	response, hasResponse := ldapResponses[request.tag]
	switch {
	case request.tag == ldapUnbind:
		a.next = Ended
	case request.tag == ldapAbandon:
	case !hasResponse:
		a.err = errNotLDAP
	case request.tag == ldapExtended && fields[0].is(ldapRequestName, oidStartTLS):
		a.reply, a.next = ldapMessage(id, response, success, encode(ldapResponseName, oidStartTLS)), Agreed
	case request.tag == ldapBind && fields[1].is(berString, "") && fields[2].is(ldapSimplePassword, ""):
		a.reply = ldapMessage(id, response, success) // anonymous, which the client is anyway
	case request.tag == ldapSearch && fields[0].is(berString, "") && fields[1].is(berEnumerated, "\x00"):
		a.reply = ldapCapabilities(id) + ldapMessage(id, response, success)
	default:
		a.reply = ldapMessage(id, response, ldapResult(ldapConfidentialityRequired, "use StartTLS first"))
	}
	return a
}

// ldapCapabilities is the entry with no name, which a client reads to learn what the server can do.
func ldapCapabilities(id string) string {
	attribute := func(name, value string) string {
		return encode(berSequence, encode(berString, name), encode(berSet, encode(berString, value)))
	}
	return ldapMessage(id, ldapSearchEntry, encode(berString),
		encode(berSequence, attribute("supportedLDAPVersion", "3"), attribute("supportedExtension", oidStartTLS)))
}

// ldapReply reads the response to our own request.
func ldapReply(tag byte, accept func(code int) bool) func([]byte) (int, error) {
	return func(in []byte) (int, error) {
		id, response, size, err := cutLDAPMessage(in)
		if err != nil {
			return 0, exchange.Unexpected(in)
		}
		if size == 0 {
			return 0, nil
		}
		fields := response.fields(3)
		if fields[0].tag != berEnumerated || len(fields[0].content) != 1 {
			return 0, exchange.Unexpected(in[:size])
		}
		code := int(fields[0].content[0])
		if id != ldapOwnID || response.tag != tag || !accept(code) {
			return 0, fmt.Errorf("has the result code %d, %.200q", code, fields[2].content)
		}
		return size, nil
	}
}
