// Package upstream connects clients to other servers.
package upstream
