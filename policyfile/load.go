// Package policyfile reads rate limit policies from a YAML or JSON file, and
// applies changes to the file while the limiter is serving.
//
//	policies:
//	  - name: api
//	    key: user
//	    limits: [10/s token-bucket burst 20, 1000/h]
//	  - name: login
//	    routes: POST /login
//	    limits: 5/15m sliding-log
//
// docs/policy-files.md describes every field.
package policyfile

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"

	"github.com/ratelimit/ratelimit"
)

// Funcs holds the functions that a file may refer to, by name. The zero Funcs
// is valid for a file that refers to none.
type Funcs struct {
	// User is for "key: user:NAME", which is [ratelimit.ByUser] of that
	// function. "key: user" is short for "key: user:user".
	User map[string]func(*http.Request) string
	// Key is for "key: func:NAME", which is that [ratelimit.KeyFunc].
	Key map[string]ratelimit.KeyFunc
	// Plan is for "plan: NAME". It returns the name of a key's plan. If the policy
	// has no such plan, its own limits apply.
	Plan map[string]func(ctx context.Context, key string) string
	// Cost is for "cost: NAME".
	Cost map[string]func(*http.Request) int
	// Skip is for "skip: NAME".
	Skip map[string]func(*http.Request) bool
}

// Load returns the policies in a file: at least one, and each of them valid.
// For invalid content it returns the first [*Error]; [Inspect] returns all.
func Load(path string, funcs Funcs) ([]ratelimit.Policy, error) {
	content, err := readFile(path)
	if err != nil {
		return nil, err
	}
	return loadContent(path, content, funcs)
}

func readFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	if len(content) > maxFileBytes {
		return nil, fmt.Errorf("%s: the file is larger than 4 MB", path)
	}
	return content, err
}

func loadContent(path string, content []byte, funcs Funcs) ([]ratelimit.Policy, error) {
	p := parser{path: path, funcs: funcs}
	infos, errs := p.parseContent(content)
	if errs != nil {
		return nil, errs[0]
	}
	policies := make([]ratelimit.Policy, len(infos))
	for i := range infos {
		policies[i] = infos[i].Policy
	}
	return policies, nil
}
