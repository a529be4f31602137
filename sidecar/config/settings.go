package config

import (
	"errors"
	"fmt"
	"math"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

// setting ties a key to its field. The field's type says how a value is read; *int64 is a size.
type setting struct {
	key   string
	field any
}

// settings lists every key, in the order of the reference.
func (c *Config) settings() []setting {
	all := []setting{
		{"node.name", &c.Node.Name},
		{"node.data_dir", &c.Node.DataDir},
		{"ipc.socket", &c.IPC.Socket},
		{"ipc.group", &c.IPC.Group},
	}
	if c.Cluster != nil {
		all = append(all, []setting{
			{"cluster.listen", &c.Cluster.Listen},
			{"cluster.advertise", &c.Cluster.Advertise},
			{"cluster.seeds", &c.Cluster.Seeds},
			{"cluster.secret_file", &c.Cluster.SecretFile},
			{"cluster.voter", &c.Cluster.Voter},
			{"cluster.max_voters", &c.Cluster.MaxVoters},
			{"cluster.promote_after", &c.Cluster.PromoteAfter},
			{"cluster.replace_after", &c.Cluster.ReplaceAfter},
			{"cluster.forget_after", &c.Cluster.ForgetAfter},
		}...)
	}
	return append(all, []setting{
		{"raft.election_timeout", &c.Raft.ElectionTimeout},
		{"raft.heartbeat", &c.Raft.Heartbeat},
		{"log.snapshot_after", &c.Log.SnapshotAfter},
		{"log.segment_size", &c.Log.SegmentSize},
		{"log.partition_window", &c.Log.PartitionWindow},
		{"log.key_ttl", &c.Log.KeyTTL},
		{"log.retention", &c.Log.Retention},
		{"http.listen", &c.HTTP.Listen},
		{"http.token_file", &c.HTTP.TokenFile},
		{"logging.level", &c.Logging.Level},
		{"logging.format", &c.Logging.Format},
	}...)
}

// set stores a value as TOML decodes it.
func (s setting) set(value any) (err error) {
	var fits bool
	switch field := s.field.(type) {
	case *string:
		if *field, fits = value.(string); !fits {
			return errors.New("must be text; put it in double quotes")
		}
	case *bool:
		if *field, fits = value.(bool); !fits {
			return errors.New("must be true or false, with no quotes")
		}
	case *int:
		number, whole := value.(int64)
		if *field = int(number); !whole {
			return errors.New("must be a whole number, with no quotes")
		}
	case *[]string:
		*field, err = parseList(value)
	case *time.Duration:
		*field, err = parseDuration(value)
	case *int64:
		*field, err = parseSize(value)
	}
	return err
}

// fromText gives an environment variable's text the type that the file would give it.
func (s setting) fromText(text string) any {
	switch s.field.(type) {
	case *bool:
		if value, err := strconv.ParseBool(text); err == nil {
			return value
		}
	case *int:
		if value, err := strconv.ParseInt(text, 10, 64); err == nil {
			return value
		}
	case *[]string:
		var items []any
		for item := range strings.SplitSeq(text, ",") {
			if item = strings.TrimSpace(item); item != "" {
				items = append(items, item)
			}
		}
		return items
	}
	return text
}

// value gives the field as the file would hold it, or nil if it is not set.
func (s setting) value() any {
	field := reflect.ValueOf(s.field).Elem()
	if field.IsZero() && field.Kind() != reflect.Bool {
		return nil
	}
	switch value := field.Interface().(type) {
	case time.Duration:
		return formatDuration(value)
	case int64:
		return formatSize(value)
	default:
		return value
	}
}

func parseList(value any) ([]string, error) {
	wrong := errors.New(`must be a list of quoted addresses, such as ["a.internal:7380", "b.internal:7380"]`)
	items, fits := value.([]any)
	if !fits {
		return nil, wrong
	}
	var list []string
	for _, item := range items {
		text, isText := item.(string)
		if !isText {
			return nil, wrong
		}
		list = append(list, text)
	}
	return list, nil
}

var (
	bareNumber = regexp.MustCompile(`^[0-9.]+$`)
	inDays     = regexp.MustCompile(`^([0-9]{1,5}) ?d(ays?)?$`)
)

func parseDuration(value any) (time.Duration, error) {
	text := fmt.Sprint(value)
	if bareNumber.MatchString(text) && strings.Trim(text, "0.") != "" {
		return 0, fmt.Errorf(`%s has no unit; write "%[1]sms" or "%[1]ss", with the quotes`, text)
	}
	if match := inDays.FindStringSubmatch(text); match != nil {
		days, _ := strconv.Atoi(match[1])
		return 0, fmt.Errorf(`%q counts in days, but the largest unit is the hour; write "%dh"`, text, 24*days)
	}
	duration, err := time.ParseDuration(text)
	if err != nil {
		return 0, fmt.Errorf(`%q is not a duration; write a number and a unit (ms, s, m or h), such as "300ms" or "1h30m"`, text)
	}
	if duration < time.Millisecond {
		return 0, fmt.Errorf("%q is too short; write at least \"1ms\", or leave the key out for its default", text)
	}
	return duration, nil
}

func parseSize(value any) (int64, error) {
	text := fmt.Sprint(value)
	size, err := humanize.ParseBytes(text)
	// The library drops commas, so it would read "1,5GiB" as 15 GiB.
	if err != nil || size > math.MaxInt64 || strings.Contains(text, ",") {
		return 0, fmt.Errorf(`%q is not a size; write a number and a unit (KiB, MiB or GiB), such as "64MiB" or "1.5GiB"`, text)
	}
	return int64(size), nil
}

func formatDuration(duration time.Duration) string {
	return strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(duration.String())
}

// formatSize is exact, so that what is printed can be read back.
func formatSize(size int64) string {
	units := []string{"B", "KiB", "MiB", "GiB"}
	for len(units) > 1 && size != 0 && size%1024 == 0 {
		size, units = size/1024, units[1:]
	}
	return strconv.FormatInt(size, 10) + units[0]
}

// Changed lists the keys whose values differ. A change inside the token file counts as one of its key.
func Changed(before, after Config) []string {
	var keys []string
	if (before.Cluster == nil) != (after.Cluster == nil) {
		keys = append(keys, "cluster")
		before.Cluster, after.Cluster = nil, nil
	}
	old := before.settings()
	for i, now := range after.settings() {
		newToken := now.key == "http.token_file" && before.HTTP.Token != after.HTTP.Token
		if newToken || !reflect.DeepEqual(old[i].value(), now.value()) {
			keys = append(keys, now.key)
		}
	}
	return keys
}
