// Package route matches requests against patterns under every normalization of
// their paths, and finds the pattern that a router will select.
package route

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
)

// A Pattern is a parsed http.ServeMux pattern.
type Pattern struct {
	method, host string
	segments     []segment
	suffix       suffixKind
}

type segment struct {
	literal    string
	isWildcard bool
}

type suffixKind uint8

const (
	suffixNone    suffixKind = iota // /a
	suffixSlash                     // /a/{$}
	suffixSubtree                   // /a/, /a/{rest...} or /a/*
)

// HasHost reports whether p matches only requests to one host.
func (p Pattern) HasHost() bool { return p.host != "" }

// Parse parses a ServeMux pattern, which may end in chi's "/*".
func Parse(text string) (Pattern, error) {
	p, err := parsePattern(strings.TrimSpace(text))
	if err != nil {
		return p, fmt.Errorf("pattern %q: %w", text, err)
	}
	return p, nil
}

func parsePattern(text string) (p Pattern, err error) {
	target := text
	if i := strings.IndexAny(text, " \t"); i >= 0 {
		p.method, target = text[:i], strings.TrimLeft(text[i:], " \t")
	}
	if err := validateWithServeMux(text); err != nil {
		return p, err
	}
	if err := validateMethod(p.method, target); err != nil {
		return p, err
	}
	if strings.HasSuffix(target, "/*") {
		target = strings.TrimSuffix(target, "*")
	}
	if err := validateTarget(target); err != nil {
		return p, err
	}

	host, path, _ := strings.Cut(target, "/")
	p.host = strings.ToLower(host)
	for part := range strings.SplitSeq(path, "/") {
		switch {
		case part == "{$}":
			p.suffix = suffixSlash
		case part == "" || part[0] == '{' && strings.HasSuffix(part, "...}"):
			p.suffix = suffixSubtree
		case part[0] == '{':
			p.segments = append(p.segments, segment{isWildcard: true})
		default:
			p.segments = append(p.segments, segment{literal: unescapeSegment(part)})
		}
	}
	return p, nil
}

// validateWithServeMux delegates the grammar to the package that defines it.
func validateWithServeMux(text string) (err error) {
	defer func() {
		panicValue := recover()
		if panicValue != nil {
			err = errors.New(strings.TrimPrefix(fmt.Sprint(panicValue), fmt.Sprintf("parsing %q: ", text)))
		}
	}()
	http.NewServeMux().Handle(text, http.NotFoundHandler())
	return nil
}

func unescapeSegment(text string) string {
	if decoded, err := url.PathUnescape(text); err == nil {
		return decoded
	}
	return text
}
