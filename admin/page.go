package admin

import (
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"io"
	"net/http"
	"strings"
	"sync"
)

var (
	//go:embed page.html
	pageHTML string
	//go:embed page.css
	pageCSS string
	//go:embed page.js
	pageJS string
)

// A page is constant: all data reaches it through the API.
type page struct{ document, securityPolicy string }

// getPage inlines the style and the script, so that they need no URL. The security
// policy admits exactly those two by their hashes.
var getPage = sync.OnceValue(func() page {
	// A browser hashes the text after it has normalized line ends.
	style, script := strings.ReplaceAll(pageCSS, "\r", ""), strings.ReplaceAll(pageJS, "\r", "")
	inliner := strings.NewReplacer("<style></style>", "<style>"+style+"</style>", "</script>", script+"</script>")
	return page{
		document: inliner.Replace(pageHTML),
		securityPolicy: "default-src 'none'; script-src " + formatHashSource(script) + "; style-src " + formatHashSource(style) +
			"; connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'" +
			"; require-trusted-types-for 'script'; trusted-types 'none'",
	}
})

func formatHashSource(text string) string {
	hash := sha256.Sum256([]byte(text))
	return "'sha256-" + base64.StdEncoding.EncodeToString(hash[:]) + "'"
}

func servePage(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	_, _ = io.WriteString(w, getPage().document) // fails only if the client has disconnected
}
