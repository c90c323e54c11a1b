package explain

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig"

	"github.com/caddy-ioloop/ioloop/layer4/app"
)

// A rewrite adapts a server's JSON to a machine that has none of its certificates.
type rewrite struct {
	certificate    string // a file that has its key too
	longestSilence time.Duration
}

// load provisions one server, with what its app shares, and starts nothing. Caddy's other apps are left out, since
// some dial or write while they are provisioned. It also returns the longest time for which an on_silence may wait.
func load(shared object, s server) (loaded *app.Server, silence time.Duration, err error) {
	directory, err := os.MkdirTemp("", "ioloop-explain-")
	if err != nil {
		return nil, 0, err
	}
	defer os.RemoveAll(directory)
	r := rewrite{certificate: filepath.Join(directory, "throwaway.pem")}
	if err := writeCertificate(r.certificate); err != nil {
		return nil, 0, err
	}
	r.walk(s.config)

	const key = "explained"
	shared["servers"] = object{key: s.config}
	discard := caddy.BaseLog{WriterRaw: json.RawMessage(`{"output": "discard"}`)}
	ctx, err := caddy.ProvisionContext(&caddy.Config{
		Admin:      &caddy.AdminConfig{Disabled: true, Config: &caddy.ConfigSettings{Persist: new(false)}},
		Logging:    &caddy.Logging{Logs: map[string]*caddy.CustomLog{caddy.DefaultLoggerName: {BaseLog: discard}}},
		StorageRaw: caddyconfig.JSON(object{"module": "file_system", "root": directory}, nil),
		AppsRaw:    caddy.ModuleMap{"ioloop": caddy.RemoveMetaFields(caddyconfig.JSON(shared, nil))},
	})
	if err != nil {
		return nil, 0, errors.New(strings.TrimPrefix(err.Error(), "loading ioloop app module: provision ioloop: "))
	}
	module, err := ctx.App("ioloop")
	if err != nil {
		return nil, 0, err
	}
	return module.(*app.App).Servers[key], r.longestSilence, nil
}

func (r *rewrite) walk(value any) {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			r.walk(item)
		}
	case object:
		if value["handler"] == "tls" {
			r.useThrowaway(value)
		}
		if silence, ok := value["on_silence"].(object); ok {
			var after caddy.Duration
			_ = json.Unmarshal(caddyconfig.JSON(silence["after"], nil), &after) // provisioning reports a bad one
			r.longestSilence = max(r.longestSilence, time.Duration(after), time.Second)
		}
		for _, field := range value {
			r.walk(field)
		}
	}
}

// useThrowaway keeps what decides whether a tls handler admits the imagined client, which has no certificate.
func (r *rewrite) useThrowaway(handler object) {
	delete(handler, "automate")
	delete(handler, "internal")
	handler["certificate_file"], handler["key_file"] = r.certificate, r.certificate
	policies, _ := handler["connection_policies"].([]any)
	for _, item := range policies {
		policy, _ := item.(object)
		delete(policy, "certificate_selection")
		delete(policy, "insecure_secrets_log")
		if auth, _ := policy["client_authentication"].(object); len(auth) > 0 {
			policy["client_authentication"] = object{"mode": cmp.Or(auth["mode"], any("require"))}
		}
	}
}

func writeCertificate(path string) error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	template := &x509.Certificate{NotBefore: time.Now(), NotAfter: time.Now().Add(time.Hour)}
	certificate, certificateErr := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	encodedKey, keyErr := x509.MarshalPKCS8PrivateKey(key)
	if err := errors.Join(certificateErr, keyErr); err != nil {
		return fmt.Errorf("cannot make a throwaway certificate: %w", err)
	}
	text := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})
	text = append(text, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: encodedKey})...)
	return os.WriteFile(path, text, 0o600)
}
