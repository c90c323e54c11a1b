// Package pgwire has the requests with which a PostgreSQL client may begin.
package pgwire

// A first message starts with its length and one of these codes or a protocol version, of four bytes each.
const (
	CancelCode = 1234<<16 | 5678
	SSLCode    = 1234<<16 | 5679
	GSSEncCode = 1234<<16 | 5680
)

// These requests are a length and a code alone.
const (
	SSLRequest    = "\x00\x00\x00\x08\x04\xd2\x16\x2f"
	GSSEncRequest = "\x00\x00\x00\x08\x04\xd2\x16\x30"
)
