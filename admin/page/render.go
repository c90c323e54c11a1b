package page

import (
	"crypto/sha256"
	_ "embed" // the page's files
	"encoding/base64"
	"fmt"
	"html/template"
	"io"
)

var (
	//go:embed page.html
	markup string
	//go:embed page.css
	style string
	//go:embed page.js
	script string
)

// The style and the script are put into the page, because the handler may have just one path.
var (
	pageTemplate = template.Must(template.New("page").Funcs(template.FuncMap{
		"style":  func() template.CSS { return template.CSS(style) },
		"script": func() template.JS { return template.JS(script) },
		"build":  func() string { return build },
	}).Parse(markup))

	securityPolicy = fmt.Sprintf("default-src 'none'; connect-src 'self'; form-action 'self'; base-uri 'none'; img-src data:; "+
		"style-src 'sha256-%s'; script-src 'sha256-%s'", digest(style), digest(script))

	// build tells a page that is open that an upgrade has changed these files.
	build = digest(markup + style + script)
)

func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return base64.StdEncoding.EncodeToString(sum[:])
}

func render(w io.Writer, v *view) error { return pageTemplate.Execute(w, v) }
