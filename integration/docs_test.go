package integration

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

const readmePath = repositoryRoot + "/README.md"

var (
	codeBlockPattern    = regexp.MustCompile("(?s)```(\\w*)\n(.*?)```")
	relativeLinkPattern = regexp.MustCompile(`\]\(([^):#]+)[#)]`)
)

// findCodeBlocks returns the fenced blocks of markdown that are tagged with language.
func findCodeBlocks(markdown, language string) (blocks []string) {
	for _, match := range codeBlockPattern.FindAllStringSubmatch(markdown, -1) {
		if match[1] == language {
			blocks = append(blocks, match[2])
		}
	}
	return blocks
}

func listMarkdownFiles(t *testing.T) (paths []string) {
	t.Helper()
	for _, pattern := range []string{"*.md", "docs/*.md"} {
		matches, err := filepath.Glob(repositoryRoot + "/" + pattern)
		if err != nil || len(matches) == 0 {
			t.Fatalf("no file matches %s (error %v)", pattern, err)
		}
		paths = append(paths, matches...)
	}
	return paths
}

func normalizeWhitespace(code string) string { return strings.Join(strings.Fields(code), " ") }

// make lint compiles every Go file, so a snippet that appears in one compiles.
func TestDocs_SnippetsAppearInCompiledCode(t *testing.T) {
	var sources strings.Builder
	requireNoError(t, filepath.WalkDir(repositoryRoot, func(path string, _ fs.DirEntry, err error) error {
		if strings.HasSuffix(path, ".go") {
			sources.WriteString(normalizeWhitespace(readFile(t, path)))
		}
		return err
	}))
	for _, path := range listMarkdownFiles(t) {
		snippets := findCodeBlocks(readFile(t, path), "go")
		if filepath.ToSlash(path) == readmePath {
			snippets = snippets[1:] // the installation tests build and run the first
		}
		for _, snippet := range snippets {
			if !strings.Contains(sources.String(), normalizeWhitespace(snippet)) {
				t.Errorf("%s has a snippet that appears in no Go file:\n%s", path, snippet)
			}
		}
	}
}

func TestDocs_RelativeLinksResolve(t *testing.T) {
	for _, path := range listMarkdownFiles(t) {
		markdownText := codeBlockPattern.ReplaceAllString(readFile(t, path), "")
		for _, match := range relativeLinkPattern.FindAllStringSubmatch(markdownText, -1) {
			if _, err := os.Stat(filepath.Join(filepath.Dir(path), match[1])); err != nil {
				t.Errorf("%s: %v", path, err)
			}
		}
	}
}
