package tls

import (
	"crypto/tls"
	"crypto/x509"
	"weak"
)

// weakClone returns a copy of a policy's config for connections, which keep it for life. The original's
// callbacks lead to all of Caddy's config. Only a handshake calls them, so the copy reaches them by a weak pointer.
func weakClone(original *tls.Config) *tls.Config {
	config, get := original.Clone(), weak.Make(original).Value
	config.GetCertificate = func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) { return get().GetCertificate(hello) }
	if config.GetEncryptedClientHelloKeys != nil {
		config.GetEncryptedClientHelloKeys = func(hello *tls.ClientHelloInfo) ([]tls.EncryptedClientHelloKey, error) {
			return get().GetEncryptedClientHelloKeys(hello)
		}
	}
	if config.VerifyConnection != nil {
		config.VerifyConnection = func(state tls.ConnectionState) error { return get().VerifyConnection(state) }
	}
	if config.VerifyPeerCertificate != nil {
		config.VerifyPeerCertificate = func(raw [][]byte, chains [][]*x509.Certificate) error {
			return get().VerifyPeerCertificate(raw, chains)
		}
	}
	// Caddy rotates the ticket keys of the original alone.
	config.WrapSession = func(state tls.ConnectionState, session *tls.SessionState) ([]byte, error) {
		return get().EncryptTicket(state, session)
	}
	config.UnwrapSession = func(ticket []byte, state tls.ConnectionState) (*tls.SessionState, error) {
		return get().DecryptTicket(ticket, state)
	}
	return config
}
