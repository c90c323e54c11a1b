// Package race supports the checks that only a build with -race makes.
package race

// Poison overwrites borrowed bytes, so that code that kept them fails at once. Without -race it does nothing.
func Poison(p []byte) {
	if Enabled {
		for n := copy(p, "<kept after OnData>"); n < len(p); {
			n += copy(p[n:], p[:n])
		}
	}
}
