package policyfile_test

import (
	"context"
	"log"
	"log/slog"
	"net/http"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/policyfile"
)

func Example() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	type userKey struct{} // under which authentication stores the user's ID
	userID := func(r *http.Request) string {
		id, _ := r.Context().Value(userKey{}).(string)
		return id
	}

	funcs := policyfile.Funcs{
		User: map[string]func(*http.Request) string{"user": userID},
	}
	policies, err := policyfile.Load("policies.yaml", funcs)
	if err != nil {
		log.Fatal(err)
	}
	lim, err := ratelimit.New(ratelimit.Config{Policies: policies})
	if err != nil {
		log.Fatal(err)
	}
	defer lim.Close()
	go policyfile.Watch(ctx, "policies.yaml", funcs, lim, slog.Default())

	log.Print(http.ListenAndServe("127.0.0.1:8080", lim.Handler(http.DefaultServeMux)))
}
