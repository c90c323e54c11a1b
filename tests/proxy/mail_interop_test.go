//go:build interop

package proxy_test

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

// These tests have a network of their own, with no way out, in which a recipe runs with its own addresses and ports.
const (
	publicAddress = "192.0.2.1"
	clientAddress = "203.0.113.7"
)

// setUpSite returns a directory that the servers' own users may enter.
func setUpSite(t *testing.T, serverAddress string) string {
	for _, address := range []string{serverAddress, publicAddress, clientAddress} {
		runIP(t, "address add "+address+"/32 dev lo")
	}
	hosts := harness.WriteFile(t, "hosts", "127.0.0.1 localhost\n"+publicAddress+" mail.example.com ldap.example.com\n")
	harness.Must(t, unix.Mount(hosts, "/etc/hosts", "", unix.MS_BIND, ""))
	dir, err := os.MkdirTemp("", "site")
	harness.Must(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	harness.Must(t, os.Chmod(dir, 0o755))
	return dir
}

// writeIn writes a file in which $dir stands for its directory, and returns its path.
func writeIn(t *testing.T, dir, name, content string) string {
	path := filepath.Join(dir, name)
	harness.Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	harness.Must(t, os.WriteFile(path, []byte(strings.ReplaceAll(content, "$dir", dir)), 0o644))
	return path
}

// startWithOwnCA runs a recipe whose certificates come from Caddy's own CA, and returns that CA's file.
func startWithOwnCA(t *testing.T, recipe, implicitTLS string) (_ *harness.Caddy, root string) {
	caddy := harness.Start(t, harness.WithGlobalOptions("local_certs", recipe))
	name, _, _ := net.SplitHostPort(implicitTLS)
	harness.Eventually(t, "the certificate", func() bool {
		conn, err := harness.Connect(implicitTLS, caddy.InternalClient(name))
		return err == nil && conn.Close() == nil
	})
	return caddy, filepath.Join(caddy.Home, ".local/share/caddy/pki/authorities/local/root.crt")
}

func awaitInFile(t *testing.T, path, text string) {
	t.Helper()
	harness.Eventually(t, text+" in "+path, func() bool {
		content, _ := os.ReadFile(path)
		return strings.Contains(string(content), text)
	})
}

// Postfix trusts the network that Caddy is on, delivers only to ann's directory, and asks no name server.
const postfixSettings = `compatibility_level = 3.6
queue_directory = $dir/queue
data_directory = $dir/data
maillog_file = $dir/postfix.log
maillog_file_prefixes = $dir
myhostname = inner.example.com
inet_protocols = ipv4
inet_interfaces = 10.0.0.25
mynetworks = 10.0.0.0/24
mydestination =
alias_maps =
default_transport = discard
relay_transport = discard
smtp_dns_support_level = disabled
smtpd_peername_lookup = no
smtpd_sasl_type = dovecot
smtpd_sasl_path = $dir/auth
virtual_mailbox_domains = example.com
virtual_mailbox_base = $dir/mail
virtual_mailbox_maps = inline:{ann@example.com=ann/}
virtual_uid_maps = static:65534
virtual_gid_maps = static:65534
`

const postfixServices = `10026 inet n - n - - smtpd
cleanup unix n - n - 0 cleanup
qmgr unix n - n 300 1 qmgr
tlsmgr unix - - n 1000? 1 tlsmgr
rewrite unix - - n - - trivial-rewrite
bounce unix - - n - 0 bounce
defer unix - - n - 0 bounce
trace unix - - n - 0 bounce
virtual unix - n n - - virtual
discard unix - - n - - discard
anvil unix - - n - 1 anvil
proxymap unix - - n - - proxymap
postlog unix-dgram n - n - 1 postlogd
`

// Dovecot takes no password from a connection that it does not know to be encrypted.
const dovecotSettings = `protocols = imap pop3
listen = 10.0.0.25
base_dir = $dir/dovecot
state_dir = $dir/dovecot-state
log_path = $dir/dovecot.log
ssl = no
disable_plaintext_auth = yes
mail_location = maildir:$dir/mail/%n
passdb {
  driver = static
  args = password=secret
}
userdb {
  driver = static
  args = uid=65534 gid=65534 home=$dir/mail/%n
}
service auth {
  unix_listener $dir/auth {
    mode = 0666
  }
}
service imap-login {
  inet_listener imap {
    port = 0
  }
}
service pop3-login {
  inet_listener pop3 {
    port = 0
  }
}
`

func startMailServers(t *testing.T, dir string, cert harness.Cert) {
	const recipe = "Postfix and Dovecot"
	harness.Must(t, os.Mkdir(filepath.Join(dir, "queue"), 0o755))
	harness.Must(t, os.Mkdir(filepath.Join(dir, "mail"), 0o700))
	harness.Must(t, os.Chown(filepath.Join(dir, "mail"), 65534, 65534))

	config := writeIn(t, dir, "dovecot.conf", dovecotSettings+harness.Recipe(t, recipe, "dovecot.conf"))
	startDaemon(t, harness.Command(t, harness.Program(t, "/usr/sbin/dovecot", "dovecot-imapd dovecot-pop3d"), "-F", "-c", config), "")
	awaitInFile(t, filepath.Join(dir, "dovecot.log"), "starting up")

	writeIn(t, dir, "postfix/master.cf", postfixServices+harness.Recipe(t, recipe, "master.cf"))
	config = filepath.Dir(writeIn(t, dir, "postfix/main.cf", postfixSettings+"smtpd_tls_chain_files = "+cert.KeyFile+" "+cert.CertFile+"\n"))
	outputOf(t, harness.Command(t, harness.Program(t, "/usr/sbin/postfix", "postfix"), "-c", config, "check")) // which makes the queue
	startDaemon(t, harness.Command(t, "/usr/lib/postfix/sbin/master", "-c", config), "")
	awaitInFile(t, filepath.Join(dir, "postfix.log"), "daemon started")
}

func TestMailIsSubmittedAndReadThroughCaddysCertificateAndAStrangerCannotRelay(t *testing.T) {
	t.Parallel()
	harness.InOwnNetworkAsRoot(t, func() {
		dir, inner := setUpSite(t, "10.0.0.25"), harness.NewCA(t)
		startMailServers(t, dir, inner.Issue("10.0.0.25"))
		recipe := harness.Recipe(t, "Postfix and Dovecot", "caddyfile", "/etc/caddy/internal-ca.pem", inner.File)
		caddy, root := startWithOwnCA(t, recipe, "mail.example.com:993")
		client := func(action string) string {
			script := filepath.Join(harness.Root(), "tests/testdata/mail/client.py")
			return outputOf(t, harness.Command(t, harness.Program(t, "/usr/bin/python3", "python3"), script, clientAddress, root, action))
		}

		client("submit")
		awaitInFile(t, filepath.Join(dir, "postfix.log"), "status=sent (delivered to maildir)")
		awaitInFile(t, filepath.Join(dir, "postfix.log"), "client=unknown["+clientAddress+"], sasl_method=PLAIN, sasl_username=ann")
		expectOutput(t, client("read"), "imap 10000\nimaps [b'1']\npop3 10000\n")
		awaitInFile(t, filepath.Join(dir, "dovecot.log"), "user=<ann>, method=PLAIN, rip="+clientAddress)
		expectOutput(t, client("relay"), "25 454\nclear 530\n587 454\n465 454\nann 250\n")

		for protocol, test := range map[string][3]string{"smtp": {"587", "QUIT", "221 "}, "imap": {"143", "a LOGOUT", "a OK "}, "pop3": {"110", "QUIT", "+OK "}} {
			openssl := harness.Command(t, harness.Program(t, "openssl", "openssl"), "s_client", "-quiet", "-crlf", "-starttls", protocol,
				"-connect", "mail.example.com:"+test[0], "-CAfile", root, "-verify_return_error")
			openssl.Stdin = strings.NewReader(test[1] + "\n")
			output, _ := openssl.CombinedOutput() // its status depends on how the server ends its TLS
			harness.ExpectLines(t, string(output), "^"+regexp.QuoteMeta(test[2]))
		}

		// It is the header that keeps the stranger out.
		caddy.Reload(harness.WithGlobalOptions("local_certs", strings.Replace(recipe, "10025 {\n\t\t\t\tproxy_protocol v2", "10026 {", 1)))
		harness.ExpectLines(t, client("relay"), "^25 250$")
	})
}

const slapdSettings = `include /etc/ldap/schema/core.schema
modulepath /usr/lib/ldap
moduleload back_mdb
database mdb
suffix dc=example
rootdn cn=admin,dc=example
rootpw secret
directory $dir
`

func TestLDAPClientsLogInOnlyThroughCaddysCertificate(t *testing.T) {
	t.Parallel()
	harness.InOwnNetworkAsRoot(t, func() {
		dir := setUpSite(t, "10.0.0.26")
		log := filepath.Join(dir, "slapd.log")
		config := writeIn(t, dir, "slapd.conf", "logfile "+log+"\n"+slapdSettings)
		startDaemon(t, harness.Command(t, harness.Program(t, "/usr/sbin/slapd", "slapd"), "-d", "stats", "-f", config, "-h", "pldap://10.0.0.26:10389"), "slapd starting")
		_, root := startWithOwnCA(t, harness.Recipe(t, "OpenLDAP", "caddyfile"), "ldap.example.com:636")
		ldap := func(program, url string, args ...string) *exec.Cmd {
			cmd := harness.Command(t, harness.Program(t, program, "ldap-utils"), append([]string{"-x", "-H", url + "://ldap.example.com"}, args...)...)
			cmd.Env = []string{"LDAPTLS_CACERT=" + root, "LDAPSOCKET_BIND_ADDRESSES=" + clientAddress}
			return cmd
		}
		login := []string{"-D", "cn=admin,dc=example", "-w", "secret"}

		add := ldap("ldapadd", "ldaps", login...)
		add.Stdin = strings.NewReader("dn: dc=example\nobjectClass: dcObject\nobjectClass: organization\no: Example\n")
		outputOf(t, add)
		search := slices.Concat(login, []string{"-LLL", "-b", "dc=example", "o"})
		expectOutput(t, outputOf(t, ldap("ldapsearch", "ldap", append([]string{"-ZZ"}, search...)...)), "dn: dc=example\no: Example\n\n")
		awaitInFile(t, log, "ACCEPT from IP="+clientAddress)

		refusal, _ := ldap("ldapsearch", "ldap", search...).CombinedOutput()
		harness.ExpectLines(t, string(refusal), "Confidentiality required")
		harness.ExpectLines(t, outputOf(t, ldap("ldapsearch", "ldap", "-LLL", "-s", "base", "-b", "", "supportedExtension")), `^supportedExtension: 1\.3\.6\.1\.4\.1\.1466\.20037$`)
	})
}
