// Package tests holds the end-to-end tests, which drive a real caddy process through internal/harness.
//
// Those that need outside programs carry the build tag interop.
package tests
