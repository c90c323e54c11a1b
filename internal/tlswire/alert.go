package tlswire

// alertHeaders begin an encrypted alert: in TLS 1.3, and in TLS 1.2 with AES-GCM and with ChaCha20.
var alertHeaders = [...]string{"\x17\x03\x03\x00\x13", "\x15\x03\x03\x00\x1a", "\x15\x03\x03\x00\x12"}

// TrailingAlert returns the size of the record at the end of p if that has the
// shape of an encrypted alert, which as a rule is close_notify. Otherwise it returns 0.
func TrailingAlert(p []byte) int {
	for _, header := range &alertHeaders {
		size := HeaderSize + int(header[4])
		if at := len(p) - size; at >= 0 && p[at] == header[0] && string(p[at:at+HeaderSize]) == header {
			return size
		}
	}
	return 0
}
