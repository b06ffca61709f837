package luainline

import (
	"fmt"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/internal/redistest"
)

const testSource = `
local BASE = 1 + 2 -- a constant keeps its precedence
local SCALE = BASE * 2
local total, text = 0, 'add SCALE'

local function add(count)
  local doubled = count * 2
  total = total + doubled
  return doubled, total
end

local function addTwice(doubled)
  local count = add(doubled)
  add(count)
  return count .. ':' .. doubled
end

local function addSquare(count) -- noinline
  if count == 0 then return 0 end
  return (add(count * count))
end

local function getLabel()
  return 'first'
end
local fields = {}
fields.add = SCALE
local first = getLabel()
local function getLabel()
  return 'second'
end
local second = getLabel()
local count = addTwice(SCALE)
local square = addSquare(BASE)
local doubled, sum = add(fields.add)
return table.concat({text, first, second, count, square, doubled, sum}, ' ')
`

func TestInline_PreservesBehavior(t *testing.T) {
	inlined := Inline(testSource)
	if count := strings.Count(inlined, "function"); count != 2 {
		t.Errorf("%d functions remain, expected addSquare and add:\n%s", count, inlined)
	}
	redistest.Each(t, func(t *testing.T, rdb *redis.Client) {
		const expected = "add SCALE first second 12:6 18 12 66"
		for _, script := range []string{testSource, inlined} {
			actual, err := rdb.Eval(t.Context(), script, nil).Text()
			if actual != expected || err != nil {
				t.Errorf("got %q and %v, expected %q from:\n%s", actual, err, expected, script)
			}
		}
	})
}

func TestInline_UnsupportedSourcePanics(t *testing.T) {
	const identity = "local function f(x)\n  return x\nend\n"
	for source, expected := range map[string]string{
		identity + "return f(1) + 1":                                           "whole statement",
		identity + "local y = f(f(1))":                                         "whole statement",
		"local function f(x)\n  if x then return 1 end\n  return 2\nend\nf(1)": "returns before its last statement",
		"local function f(x)\n  end\n":                                         "has no end",
	} {
		func() {
			defer func() {
				actual := fmt.Sprint(recover())
				if !strings.Contains(actual, expected) {
					t.Errorf("%q: panic value %q, expected one with %q", source, actual, expected)
				}
			}()
			Inline(source)
		}()
	}
}
