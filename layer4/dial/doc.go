// Package dial connects to a server, and takes the steps that come before the application's bytes.
//
// A [Dialer] makes one connection. [Options] and [Common] are what a config says about that. They compile
// to a [Plan], which gives the Dialer for a client, or for a connection of our own such as a health check.
package dial
