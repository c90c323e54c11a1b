package pgwire

import "encoding/binary"

// These are SQLSTATE codes.
const (
	CannotConnectNow     = "57P03"
	InvalidAuthorization = "28000"
)

// Fatal returns the ErrorResponse with which a server ends a connection.
func Fatal(code, message string) string {
	fields := "SFATAL\x00VFATAL\x00C" + code + "\x00M" + message + "\x00\x00"
	return string(binary.BigEndian.AppendUint32([]byte{'E'}, uint32(4+len(fields)))) + fields
}
