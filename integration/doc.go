// Package integration tests the library as its users see it: installation, real
// clients and proxies, other frameworks, the examples and the docs. It is a
// separate module, so that its dependencies stay out of users' go.mod.
package integration
