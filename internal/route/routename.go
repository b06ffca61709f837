package route

import (
	"cmp"
	"net/http"
	"strings"
	"sync"

	"github.com/go-chi/chi/v5"
)

// Unmatched is the name of every request that has no route.
const Unmatched = "unmatched"

// AppendName appends the name of the route that r will take, such as
// "GET /u/{id}". next is the handler that the limiter wraps. If there is no
// router to query, it appends Unmatched and reports false.
func AppendName(dst []byte, r *http.Request, next http.Handler) (_ []byte, ok bool) {
	if mux, ok := next.(*http.ServeMux); ok {
		// The pattern of a redirected CONNECT is the client's own text.
		if _, pattern := mux.Handler(r); pattern != "" && (r.Method != http.MethodConnect || strings.HasPrefix(pattern, "CONNECT ")) {
			return append(dst, pattern...), true
		}
		return append(dst, Unmatched...), true
	}
	wrappedRouter, _ := next.(chi.Routes)
	routeContext := chi.RouteContext(r.Context())
	switch {
	case routeContext != nil && routeContext.Routes != nil:
		return appendWithinChi(dst, r, routeContext, wrappedRouter), true
	case wrappedRouter != nil:
		return appendChiName(dst, r.Method, "", findChiPattern(wrappedRouter, r.Method, appendPathVariants(make([]pathVariant, 0, inlineVariantCount), r, nil), "")), true
	case r.Pattern != "": // within a ServeMux
		return append(dst, r.Pattern...), true
	}
	return append(dst, Unmatched...), false
}

// appendWithinChi is AppendName once chi has begun routing. wrappedRouter is the
// next handler, if that is a router too.
func appendWithinChi(dst []byte, r *http.Request, routeContext *chi.Context, wrappedRouter chi.Routes) []byte {
	method, routedPattern := cmp.Or(routeContext.RouteMethod, r.Method), routeContext.RoutePattern()
	mount := strings.TrimSuffix(strings.TrimSuffix(routedPattern, "*"), "/")
	variants := make([]pathVariant, 0, inlineVariantCount)
	switch {
	case routedPattern != "" && r.Pattern != "" && r.Pattern != routedPattern: // within a ServeMux that chi has mounted
		return append(dst, r.Pattern...)
	case routedPattern != "" && !strings.HasSuffix(routedPattern, "*"): // routing is complete
		return appendChiName(dst, method, "", routedPattern)
	case routedPattern != "" && wrappedRouter != nil && routeContext.RoutePath != "": // the limiter hides a sub-router from its parent
		return appendChiName(dst, method, mount, findChiPattern(wrappedRouter, method, append(variants, pathVariant{path: routeContext.RoutePath}), ""))
	}
	return appendChiName(dst, method, "", findChiPattern(routeContext.Routes, method, appendPathVariants(variants, r, routeContext), mount))
}

func appendChiName(dst []byte, method, mount, pattern string) []byte {
	if pattern == "" {
		return append(dst, Unmatched...)
	}
	if method == http.MethodHead {
		method = http.MethodGet
	}
	if mount != "" && pattern == "/" {
		pattern = ""
	}
	return append(append(append(append(dst, method...), ' '), mount...), pattern...)
}

var scratchContexts = sync.Pool{New: func() any { return chi.NewRouteContext() }}

// findChiPattern looks up each variant of the path, and GET for HEAD, since
// a middleware that runs later may rewrite them. The pattern must begin with mount.
func findChiPattern(router chi.Routes, method string, variants []pathVariant, mount string) string {
	scratch := scratchContexts.Get().(*chi.Context)
	defer scratchContexts.Put(scratch)
	for _, variant := range appendWithoutExtensions(variants) {
		for _, path := range [...]string{variant.path, strings.TrimRight(variant.path, "/")} {
			scratch.Reset()
			if router.Find(scratch, method, path) == "" {
				continue
			}
			if pattern := scratch.RoutePattern(); strings.HasPrefix(pattern, mount) {
				return pattern
			}
		}
	}
	if method == http.MethodHead {
		return findChiPattern(router, http.MethodGet, variants, mount)
	}
	return ""
}
