package admin

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/netaddr"
)

// A dialer holds the flags of `caddy ioloop dial`.
type dialer struct {
	tls, insecure      bool
	serverName, caFile string
	alpn               []string
	timeout, wait      time.Duration
}

func dialCommand() *cobra.Command {
	d := new(dialer)
	cmd := &cobra.Command{
		Use:   "dial [--tls] <address>",
		Short: "Connects standard input and output to a TCP, UDP or Unix address",
		Args:  oneArg,
		RunE:  func(_ *cobra.Command, args []string) error { return d.run(args[0]) },
	}
	cmd.Flags().BoolVar(&d.tls, "tls", false, "Use TLS; each of its flags implies this")
	cmd.Flags().StringVar(&d.serverName, "server-name", "", "TLS: the name to ask for, if not the address's host")
	cmd.Flags().StringVar(&d.caFile, "ca", "", "TLS: a PEM file of roots to trust in place of the system's")
	cmd.Flags().StringSliceVar(&d.alpn, "alpn", nil, "TLS: protocols to offer")
	cmd.Flags().BoolVar(&d.insecure, "insecure", false, "TLS: accept any certificate")
	cmd.Flags().DurationVar(&d.timeout, "timeout", 10*time.Second, "Time to connect and shake hands in")
	cmd.Flags().DurationVar(&d.wait, "wait", time.Second, "UDP: how long to wait for another datagram once the input has ended")
	cmd.MarkFlagsMutuallyExclusive("ca", "insecure")
	return cmd
}

func (d *dialer) run(address string) error {
	conn, err := d.connect(address)
	if err != nil {
		return err
	}
	defer conn.Close()
	interactive := term.IsTerminal(int(os.Stdin.Fd()))
	if interactive {
		fmt.Fprintf(os.Stderr, "Connected to %s. Ctrl-D ends your input.\n", conn.RemoteAddr())
	}
	if _, udp := conn.(*net.UDPConn); udp {
		return d.exchangeDatagrams(conn)
	}

	sent := make(chan error, 1)
	go func() { sent <- send(conn) }()
	// Hiding the files' types keeps package io from splicing, whose errors do not say which side failed.
	_, err = io.Copy(struct{ io.Writer }{os.Stdout}, struct{ io.Reader }{conn})
	if err == nil && !interactive {
		err = <-sent // a server that has ended its output may still be reading
	}
	if _, ofFile := errors.AsType[*os.PathError](err); err != nil && !ofFile {
		return fmt.Errorf("the connection was cut: %w", err)
	}
	return err
}

func send(conn net.Conn) error {
	_, err := io.Copy(struct{ io.Writer }{conn}, struct{ io.Reader }{os.Stdin})
	// All has been sent or cannot be, so it does not matter if the server has closed already.
	if secure, ok := conn.(*tls.Conn); ok {
		_ = secure.CloseWrite()
		conn = secure.NetConn()
	}
	_ = conn.(interface{ CloseWrite() error }).CloseWrite()
	return err
}

func (d *dialer) connect(text string) (net.Conn, error) {
	address, err := netaddr.Parse(text)
	switch {
	case err != nil:
		return nil, err
	case address.PortRangeSize() > 1:
		return nil, fmt.Errorf("%q is a range of ports; choose one", text)
	}
	host := "localhost"
	if address.Network == "udp" { // which cannot try one IP version and then the other
		host = "127.0.0.1"
	}
	if !address.IsUnixNetwork() {
		host = cmp.Or(address.Host, host)
		address.Host = host
	}
	network := &net.Dialer{Timeout: d.timeout}
	if !d.tls && !d.insecure && d.serverName == "" && d.caFile == "" && d.alpn == nil {
		return network.Dial(address.Network, address.JoinHostPort(0))
	}

	if netaddr.IsUDP(address.Network) {
		return nil, errors.New("TLS needs a stream; remove its flags, or the udp/")
	}
	config := &tls.Config{ServerName: cmp.Or(d.serverName, host), NextProtos: d.alpn, InsecureSkipVerify: d.insecure}
	config.RootCAs, err = d.roots()
	if err != nil {
		return nil, err
	}
	conn, err := tls.DialWithDialer(network, address.Network, address.JoinHostPort(0), config)
	if _, distrusted := errors.AsType[*tls.CertificateVerificationError](err); distrusted {
		return nil, fmt.Errorf("%s; name its root with --ca or its name with --server-name, or accept it with --insecure", layer4.Printable(err.Error()))
	}
	return conn, err
}

// roots returns nil for the system's.
func (d *dialer) roots() (*x509.CertPool, error) {
	if d.caFile == "" {
		return nil, nil
	}
	text, err := os.ReadFile(d.caFile)
	if err != nil {
		return nil, err
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(text) {
		return nil, fmt.Errorf("%s holds no PEM certificate", d.caFile)
	}
	return pool, nil
}
