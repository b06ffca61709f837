package route

import (
	"net/http"
	"path"
	"slices"
	"strings"

	"github.com/go-chi/chi/v5"
)

// A pathVariant is one way in which a router may interpret a request's path.
type pathVariant struct {
	path string
	// isEscaped is set if each segment is decoded after splitting, as ServeMux does.
	isEscaped bool
}

// inlineVariantCount is the capacity of a buffer that rarely has to grow.
const inlineVariantCount = 8

// appendPathVariants appends the raw and the decoded path, and each of those
// cleaned. The first is the one that chi routes on.
func appendPathVariants(dst []pathVariant, r *http.Request, routeContext *chi.Context) []pathVariant {
	// Within a sub-router RoutePath is only the rest of the path.
	if routeContext != nil && routeContext.RoutePath != "" && len(routeContext.RoutePatterns) == 0 {
		dst = append(dst, pathVariant{path: routeContext.RoutePath})
	}
	if raw := r.URL.RawPath; raw != "" {
		dst = append(dst, pathVariant{path: raw}, pathVariant{path: raw, isEscaped: true})
	}
	dst = append(dst, pathVariant{path: r.URL.Path})
	for _, original := range dst {
		if cleaned := cleanPath(original.path); cleaned != original.path {
			dst = append(dst, pathVariant{cleaned, original.isEscaped})
		}
	}
	return dst
}

func hasUpstreamSyntax(path string) bool {
	return strings.IndexByte(path, ';') >= 0 || strings.IndexByte(path, '\\') >= 0
}

// appendUpstreamVariants appends the variants as a server behind a reverse proxy
// may interpret them: servlet containers remove the parameters of each segment,
// as in /login;a=1, and IIS and WHATWG URL parsers treat a backslash as a slash.
func appendUpstreamVariants(variants []pathVariant) []pathVariant {
	for _, original := range variants {
		if !hasUpstreamSyntax(original.path) {
			continue
		}
		slashed := strings.ReplaceAll(original.path, `\`, "/")
		for _, path := range [...]string{removeParameters(original.path), slashed, removeParameters(slashed)} {
			variants = appendUnique(variants, pathVariant{cleanPath(path), original.isEscaped})
		}
	}
	return variants
}

func removeParameters(path string) string {
	stripped := make([]byte, 0, len(path)+1)
	for segment := range strings.SplitSeq(path, "/") {
		name, _, _ := strings.Cut(segment, ";")
		stripped = append(append(stripped, name...), '/')
	}
	return string(stripped[:len(stripped)-1])
}

func appendUnique(variants []pathVariant, variant pathVariant) []pathVariant {
	if slices.Contains(variants, variant) {
		return variants
	}
	return append(variants, variant)
}

// maxExtensionCount is the number of nested routers that may each remove an extension.
const maxExtensionCount = 4

// appendWithoutExtensions appends the variants as chi's URLFormat rewrites them,
// from /login.json to /login.
func appendWithoutExtensions(variants []pathVariant) []pathVariant {
	for _, variant := range variants {
		for range maxExtensionCount {
			trimmed := strings.TrimRight(variant.path, "/")
			extension := path.Ext(trimmed)
			if extension == "" {
				break
			}
			variant.path = strings.TrimSuffix(trimmed, extension)
			variants = appendUnique(variants, variant)
		}
	}
	return variants
}

// cleanPath is path.Clean, but keeps a trailing slash, as ServeMux does.
func cleanPath(original string) string {
	if !strings.HasPrefix(original, "/") {
		original = "/" + original
	}
	if !strings.Contains(original, "//") && !strings.Contains(original, "/.") {
		return original
	}
	cleaned := path.Clean(original)
	if strings.HasSuffix(original, "/") && cleaned != "/" {
		cleaned += "/"
	}
	return cleaned
}
