package integration

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/mod/module"
	"golang.org/x/mod/zip"
)

const modulePath = "github.com/ratelimit/ratelimit"

// copyRepository returns a new repository that contains the files in the git index.
func copyRepository(t *testing.T) string {
	t.Helper()
	directory := t.TempDir()
	runCommand(t, repositoryRoot, nil, "git", "checkout-index", "--all", "--prefix", directory+"/")
	runCommand(t, directory, nil, "git", "init", "-q", "-b", "main")
	runCommand(t, directory, nil, "git", "add", ".")
	runCommand(t, directory, nil, "git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-qm", "Copy")
	return directory
}

// findInstallScript returns the shell block of the README's Install section that contains text.
func findInstallScript(t *testing.T, text string) string {
	t.Helper()
	_, section, _ := strings.Cut(readFile(t, readmePath), "\n## Install\n")
	section, _, _ = strings.Cut(section, "\n## ")
	for _, script := range findCodeBlocks(section, "sh") {
		if strings.Contains(script, text) {
			return script
		}
	}
	t.Fatalf("the README's Install section has no shell block that contains %q", text)
	return ""
}

// newOfflineEnv returns an environment with an empty module cache and no network
// source. Modules come from proxyDirectories, and then from this machine's cache.
func newOfflineEnv(t *testing.T, proxyDirectories ...string) []string {
	t.Helper()
	runCommand(t, repositoryRoot, nil, "go", "mod", "download")
	moduleCache := strings.TrimSpace(runCommand(t, ".", nil, "go", "env", "GOMODCACHE"))
	proxyDirectories = append(proxyDirectories, moduleCache+"/cache/download")
	return []string{
		"GOPROXY=file://" + strings.Join(proxyDirectories, ",file://"),
		"GOMODCACHE=" + t.TempDir(),
		"GOFLAGS=-modcacherw -buildvcs=false",
		"GOSUMDB=off",
		"GIT_ALLOW_PROTOCOL=file",
		"GIT_CONFIG_GLOBAL=" + filepath.Join(t.TempDir(), "gitconfig"),
	}
}

// installAndRun creates a module with the README's first program, runs script
// in it, and checks that the program limits requests. It returns the module's go.mod.
func installAndRun(t *testing.T, script string, env []string) string {
	t.Helper()
	directory, address := t.TempDir(), findFreeAddress(t)
	program := findCodeBlocks(readFile(t, readmePath), "go")[0]
	writeFile(t, directory, "main.go", strings.Replace(program, "127.0.0.1:8080", address, 1))
	runCommand(t, directory, env, "go", "mod", "init", "example.com/application")
	runCommand(t, directory, env, "sh", "-ec", script)
	runCommand(t, directory, env, "go", "build", "-o", "server")
	startServer(t, address, io.Discard, filepath.Join(directory, "server"))
	assertLimit(t, 5, func() httpResult { return fetchURL(t, "http://"+address) })

	goMod := readFile(t, filepath.Join(directory, "go.mod"))
	assertOmits(t, goMod, "redis")
	return goMod
}

func assertOmits(t *testing.T, goMod, text string) {
	t.Helper()
	if strings.Contains(goMod, text) {
		t.Errorf("go.mod contains %q:\n%s", text, goMod)
	}
}

func TestInstall_FromCheckout(t *testing.T) {
	const placeholder = "/path/to/checkout"
	script := strings.ReplaceAll(findInstallScript(t, placeholder), placeholder, copyRepository(t))
	installAndRun(t, script, newOfflineEnv(t))
}

func TestInstall_FromGitURL(t *testing.T) {
	env := append(newOfflineEnv(t), "URL=file://"+copyRepository(t))
	assertOmits(t, installAndRun(t, findInstallScript(t, "$URL"), env), "replace")
}

const zipVersion = "v0.1.0"

// createModuleProxy returns a GOPROXY directory that serves this module at zipVersion.
func createModuleProxy(t *testing.T) string {
	t.Helper()
	sourceDirectory, proxyDirectory := copyRepository(t), t.TempDir()
	var archive strings.Builder
	requireNoError(t, zip.CreateFromDir(&archive, module.Version{Path: modulePath, Version: zipVersion}, sourceDirectory))
	versionDirectory := filepath.Join(proxyDirectory, modulePath, "@v")
	requireNoError(t, os.MkdirAll(versionDirectory, 0o700))
	writeFile(t, versionDirectory, "list", zipVersion)
	writeFile(t, versionDirectory, zipVersion+".info", `{"Version":"`+zipVersion+`"}`)
	writeFile(t, versionDirectory, zipVersion+".mod", readFile(t, filepath.Join(sourceDirectory, "go.mod")))
	writeFile(t, versionDirectory, zipVersion+".zip", archive.String())
	return proxyDirectory
}

func TestInstall_FromModuleZip(t *testing.T) {
	script := "go mod edit -require " + modulePath + "@" + zipVersion + "\ngo mod tidy"
	assertOmits(t, installAndRun(t, script, newOfflineEnv(t, createModuleProxy(t))), "replace")
}
