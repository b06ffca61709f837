// Package chaos tests the limiter against real Redis servers with injected
// faults, through go-redis clients with default options, and at high key
// cardinality. Its tests require the build tag chaos.
package chaos
