package config

import (
	"fmt"
	"slices"
	"strings"
)

// suggestKey gives the fix for an unknown key in a known section.
func suggestKey(key string, settings []setting) string {
	near := nearestKey(settings, key)
	section, name, _ := strings.Cut(near, ".")
	switch {
	case near == "":
		return fmt.Sprintf("[%s] has %s", sectionOf(key), keysOf(sectionOf(key), settings))
	case section == sectionOf(key):
		return fmt.Sprintf("did you mean %s?", name)
	default:
		return fmt.Sprintf("did you mean %s under [%s]?", name, section)
	}
}

// misplaced explains a name at the top of the file that is not one of the sections.
func misplaced(name string, known, isTable bool, settings []setting) string {
	if known {
		return fmt.Sprintf("must be a section; write [%s] on a line of its own", name)
	}
	var sections []string
	for _, s := range settings {
		sections = append(sections, sectionOf(s.key))
	}
	sections = slices.Compact(sections)
	if !isTable {
		if section, key, found := strings.Cut(nearestKey(settings, name), "."); found {
			return fmt.Sprintf("is outside any section; did you mean %s under [%s]?", key, section)
		}
	} else if near := nearest(name, sections); near >= 0 {
		return fmt.Sprintf("no such section; did you mean [%s]?", sections[near])
	}
	return "no such section; they are " + strings.Join(sections, ", ")
}

func keysOf(section string, settings []setting) string {
	var names []string
	for _, s := range settings {
		if name, found := strings.CutPrefix(s.key, section+"."); found {
			names = append(names, name)
		}
	}
	return strings.Join(names, ", ")
}

// nearestKey finds the key that was probably meant by one of the readings: misspelt, cut short, or
// in the wrong section or none. It gives nothing if none is close.
func nearestKey(settings []setting, readings ...string) string {
	var keys, names []string
	for _, s := range settings {
		keys = append(keys, s.key)
		names = append(names, s.key[strings.IndexByte(s.key, '.')+1:])
	}
	for _, typed := range readings {
		if i := nearest(typed, keys); i >= 0 {
			return keys[i]
		}
		name := typed[strings.IndexByte(typed, '.')+1:]
		if i := slices.Index(names, name); i >= 0 {
			return keys[i]
		}
		if i := slices.IndexFunc(keys, func(key string) bool { return strings.HasPrefix(key, typed+"_") }); i >= 0 {
			return keys[i]
		}
	}
	return ""
}

// nearest gives the index of the closest candidate within two edits, or -1.
func nearest(typed string, candidates []string) int {
	best, fewest := -1, 3
	for i, candidate := range candidates {
		if count := edits(strings.ToLower(typed), candidate); count < fewest {
			best, fewest = i, count
		}
	}
	return best
}

// edits is the Levenshtein distance.
func edits(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
