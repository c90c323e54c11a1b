// Package exampletest checks the example programs.
package exampletest

import (
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"go.uber.org/goleak"
)

// Expect runs a program's main. All its output must match the regular expression
// want, whose first newline is left out, and it must leave no goroutine behind.
func Expect(t *testing.T, main func(), want string) {
	t.Helper()
	if runtime.GOOS != "linux" {
		t.Skip("the event loop needs Linux")
	}
	defer goleak.VerifyNone(t)
	file, err := os.Create(filepath.Join(t.TempDir(), "output"))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()

	defer redirect(&os.Stdout, file)()
	main()

	got, err := os.ReadFile(file.Name())
	if err != nil {
		t.Fatal(err)
	}
	if !regexp.MustCompile(`\A` + strings.TrimPrefix(want, "\n") + `\z`).Match(got) {
		t.Errorf("the program printed:\n%s\nwant:%s", got, want)
	}
}

// Type makes text the standard input, until the test ends.
func Type(t *testing.T, text string) {
	t.Helper()
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer writer.Close()
	if _, err := writer.WriteString(text); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = reader.Close() })
	t.Cleanup(redirect(&os.Stdin, reader))
}

func redirect(output **os.File, to *os.File) (restore func()) {
	original := *output
	*output = to
	return func() { *output = original }
}
