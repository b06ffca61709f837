package route

import (
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/go-chi/chi/v5"

	"github.com/ratelimit/ratelimit/internal/keytext"
)

// This file rejects the patterns that ServeMux accepts, but that no intended
// request would match.

var commonMethods = []string{"GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS"}

// otherMethods are the rest of IANA's registry, then those of caches and UPnP.
var otherMethods = strings.Fields(`
	ACL BASELINE-CONTROL BIND CHECKIN CHECKOUT CONNECT COPY LABEL LINK LOCK MERGE MKACTIVITY MKCALENDAR
	MKCOL MKREDIRECTREF MKWORKSPACE MOVE ORDERPATCH PRI PROPFIND PROPPATCH QUERY REBIND REPORT SEARCH
	TRACE UNBIND UNCHECKOUT UNLINK UNLOCK UPDATE UPDATEREDIRECTREF VERSION-CONTROL
	BAN PURGE M-SEARCH NOTIFY SUBSCRIBE UNSUBSCRIBE`)

func validateMethod(method, target string) error {
	upper := strings.ToUpper(method)
	switch {
	case method == "":
		return nil
	case upper == "ANY" || upper == "ALL" || method == "*":
		return fmt.Errorf("omit the method to match all of them: %q", target)
	case strings.ContainsAny(method, "|*"):
		return errors.New("a pattern has one method, or none for all")
	case !slices.Contains(commonMethods, upper) && !slices.Contains(otherMethods, upper) && !isChiMethod(upper):
		if similar := findSimilarMethod(upper); similar != "" {
			return fmt.Errorf("unknown method %s: expected %q", method, similar+" "+target)
		}
		return fmt.Errorf("unknown method %s: expected a standard one such as %s, or one passed to chi.RegisterMethod", method, strings.Join(commonMethods, ", "))
	case method != upper:
		return fmt.Errorf("write the method as %s", upper)
	}
	return nil
}

// isChiMethod reports whether the program has passed method to chi.RegisterMethod.
// chi exposes that only by panicking.
func isChiMethod(method string) (isRegistered bool) {
	defer func() { isRegistered = recover() == nil }()
	chi.NewRouter().Method(method, "/", http.NotFoundHandler())
	return
}

// findSimilarMethod returns the common method that has the same letters in any
// order, or one more or fewer.
func findSimilarMethod(method string) string {
	for _, common := range commonMethods {
		unmatched, extraCount := common, 0
		for _, letter := range method {
			before, after, found := strings.Cut(unmatched, string(letter))
			unmatched = before + after
			if !found {
				extraCount++
			}
		}
		if len(unmatched)+extraCount <= 1 {
			return common
		}
	}
	return ""
}

// foreignParameterPattern matches :id, <id>, <int:id> and [id], as other routers write {id}.
var foreignParameterPattern = regexp.MustCompile(`/(?::(\w+)|<(?:\w+:)?(\w+)>|\[([A-Za-z_]\w*)\])`)

// validateTarget checks the host and path of a pattern.
func validateTarget(target string) error {
	host, path, _ := strings.Cut(target, "/")
	path = "/" + path
	switch {
	case strings.ContainsAny(path, ":<[") && foreignParameterPattern.MatchString(path):
		return fmt.Errorf("write a parameter as {name}: %q; or percent-encode the character", host+foreignParameterPattern.ReplaceAllString(path, "/{$1$2$3}"))
	case strings.HasPrefix(target, "^") || strings.HasSuffix(target, "$"):
		return fmt.Errorf("a pattern is not a regular expression, and matches the whole path: write %q, or %%24 for a final $", strings.Trim(target, "^$"))
	case strings.ContainsAny(path, `<>[]^|\`) || strings.Contains(path, "/:") || strings.Contains(path, "/.+") || strings.Contains(path, ".+)"):
		return errors.New("a pattern is not a regular expression: write {name} for one segment and a final / for a subtree, or percent-encode the character")
	case strings.Contains(target, "*"):
		return errors.New("* can only be the whole last segment; write {name} for one segment")
	case strings.HasSuffix(path, "/..."):
		return fmt.Errorf("write the subtree as %q", strings.TrimSuffix(target, "..."))
	case strings.ContainsAny(target, "?# \t"):
		return errors.New("a pattern has no query, fragment or spaces; write %3F, %23 or %20 for the character")
	case strings.HasSuffix(path, ",") || strings.HasSuffix(path, ";"):
		return fmt.Errorf("remove the final %q, or percent-encode it", path[len(path)-1:])
	case keytext.NormalizeHost(host) != strings.ToLower(host):
		return errors.New("a host has no scheme, no port and no final dot")
	case host != "" && host != "localhost" && !strings.ContainsAny(host, ".["):
		return errors.New("a path starts with /")
	case cleanPath(path) != path:
		return fmt.Errorf("write the path as %s", cleanPath(path))
	}
	return nil
}
