# ./... matches neither _example nor nested modules, so both are listed here.
MODULES := $(dir $(wildcard ./*/go.mod ./_example/*/go.mod))
EXAMPLES := $(filter-out $(MODULES),$(sort $(dir $(wildcard ./_example/*.go ./_example/*/*.go))))
PACKAGES := ./... $(EXAMPLES)
PLATFORMS := linux/amd64 linux/arm64 linux/386 darwin/arm64 windows/amd64

# By default, the race detector sleeps for a second before each test binary exits.
export GORACE := atexit_sleep_ms=0

.PHONY: test test-full integration chaos lint bench

# Requires only Go and a C compiler. Uses $REDIS_SERVER, or else redis-server.
# With an empty build cache, vet would analyze every dependency; lint runs it.
test:
	@command -v "$${REDIS_SERVER:-redis-server}" >/dev/null || \
		echo "No redis-server on PATH: Redis tests run on miniredis only."
	go test -race -vet=off -short $(PACKAGES)

# Adds the tests that take seconds each, and those too large for the race detector.
test-full:
	go test -race -vet=off $(PACKAGES)
	go test -vet=off -run '^TestNoRace_' ./internal/remote

# The tests of the nested modules: installation, real clients and proxies, the
# docs' snippets, and the benchmark harness. Requires git, curl, wrk, nginx,
# nutcracker, chromium and redis-server.
integration:
	set -e; for module in $(MODULES); do go -C $$module test -race -count=1 ./...; done

# Faults under load, on real servers. Requires redis-server and nutcracker. The
# parallel tests mostly wait, so more of them run than there are processors.
chaos:
	go -C integration test -tags chaos -race -count=1 -parallel 12 -v ./chaos
	go -C integration test -tags chaos -v -run '^TestNoRace_' -bench . -benchtime 1x ./chaos

lint:
	@unformatted=$$(gofmt -l .) && test -z "$$unformatted" || { echo "not formatted: $$unformatted"; exit 1; }
	set -e; for platform in $(PLATFORMS); do \
		GOOS=$${platform%/*} GOARCH=$${platform#*/} go vet $(PACKAGES); \
	done
	go mod tidy -diff
	golangci-lint run $(PACKAGES)
	set -e; for module in $(MODULES); do \
		(cd $$module && go vet -tags chaos ./... && go mod tidy -diff && golangci-lint run --build-tags chaos ./...); \
	done

# Requires redis-server. To select rows: make bench ARGS='-run ^memory/'
bench:
	go -C benchmarks run . $(ARGS)
