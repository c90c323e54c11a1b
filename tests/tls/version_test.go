//go:build linux

package tls_test

import (
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func TestTLSClientAuthCannotBeSkippedByOfferingAnotherVersion(t *testing.T) {
	t.Parallel()
	ca := harness.NewCA(t)
	policies := "connection_policy {\nmatch version 1.2\n}\nconnection_policy {\nclient_auth {\ntrust_pool file " + ca.File + "\n}\n}"
	config := harness.Appf(":1 {\n%s\necho\n}", harness.TLSWithFiles(ca.Issue(), policies))
	harness.ExpectError(t, harness.Validate(t, config), "any client could skip the client_auth")
}
