package config

import (
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"net"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/BurntSushi/toml"
	"pgregory.net/rapid"
)

// clustered has four lines, so that what a test adds starts at line 5.
const clustered = "[node]\ndata_dir = \"data\"\n[cluster]\nsecret_file = \"secret\"\n"

var testSecret = NewSecret()

func write(t *testing.T, name, text string, mode os.FileMode) {
	t.Helper()
	if err := errors.Join(os.RemoveAll(name), os.WriteFile(name, []byte(text), mode), os.Chmod(name, mode)); err != nil {
		t.Fatal(err)
	}
}

// inFolder makes a fresh current folder with a secret in it.
func inFolder(t *testing.T) string {
	t.Helper()
	folder, err := os.MkdirTemp("/tmp", "config")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(folder) })
	t.Chdir(folder)
	write(t, "secret", testSecret+"\n", 0o600)
	return folder
}

func mustLoad(t *testing.T, text string, environ ...string) Config {
	t.Helper()
	write(t, "c.toml", text, 0o600)
	config, err := Load("c.toml", environ)
	if err != nil {
		t.Fatal(err)
	}
	return config
}

func wantRefusal(t *testing.T, text, want string, environ ...string) {
	t.Helper()
	write(t, "c.toml", text, 0o600)
	_, err := Load("c.toml", environ)
	if err == nil || !regexp.MustCompile(want).MatchString(err.Error()) || strings.Contains(err.Error(), testSecret[:16]) {
		t.Errorf("%q with %v:\n got %v\nwant %s", text, environ, err, want)
	}
}

func TestNoSettingsGiveOneNodeUnderTheCurrentFolder(t *testing.T) {
	folder := inFolder(t)
	config, err := Load("", nil)
	if err != nil || config.Cluster != nil || config.HTTP.Listen != "" || config.Node.Name == "" ||
		config.Node.DataDir != folder+"/raftsidecar-data" || config.IPC.Socket != folder+"/raftsidecar-data/raftsidecar.sock" {
		t.Fatalf("%+v, %v", config, err)
	}
}

func TestTheDefaultSocketWorksInAFolderOfAnyLength(t *testing.T) {
	seen := map[string]bool{}
	for length := 50; length < 120; length++ {
		socket := SocketIn("/" + strings.Repeat("x", length))
		if len(socket) > maxSocketBytes || seen[socket] {
			t.Fatalf("%d gives %s", length, socket)
		}
		seen[socket] = true
	}
	listener, err := net.Listen("unix", SocketIn(t.TempDir()+strings.Repeat("/deep", 40)))
	if err != nil {
		t.Fatal(err)
	}
	_ = listener.Close()
}

func TestPathsStartAtTheFileAndTheEnvironmentWins(t *testing.T) {
	folder := inFolder(t)
	write(t, "c.toml", clustered+"seeds = [\"a:1\"]\nvoter = true\n[log]\nsegment_size = \"1.5 MiB\"\n", 0o600)
	t.Chdir("/")
	config, err := Load(folder+"/c.toml", []string{
		"RAFTSIDECAR_CLUSTER_SEEDS=b:2, [::1]:3,", "RAFTSIDECAR_CLUSTER_VOTER=false", "RAFTSIDECAR_CLUSTER_MAX_VOTERS=3",
		"RAFTSIDECAR_LOG_RETENTION=1h30m", "RAFTSIDECAR_NODE_DATA_DIR=",
		"RAFTSIDECAR_SOCKET=x", "RAFTSIDECAR_BIN=x", "RAFTSIDECAR_NODE=x", "RAFTSIDECAR_LOCK_TOKEN=1", "RAFTSIDECAR_SIM_RUNS=1",
		"RAFTSIDECAR_CLUSTER_SERVICE_HOST=10.0.0.1", "RAFTSIDECAR_HTTP_PORT=tcp://10.0.0.1:80", "RAFTSIDECAR_HTTP_PORT_80_TCP_PROTO=tcp",
	})
	if err != nil {
		t.Fatal(err)
	}
	got := fmt.Sprintln(config.Node.DataDir, config.IPC.Socket, config.Cluster.Seeds, config.Cluster.Voter,
		config.Cluster.MaxVoters, config.Log.Retention, config.Log.SegmentSize, hex.EncodeToString(config.Cluster.Secrets[0]))
	if want := fmt.Sprintln(folder+"/data", DefaultSocket, "[b:2 [::1]:3] false 3 1h30m0s 1572864", testSecret); got != want {
		t.Fatalf("got %swant %s", got, want)
	}
}

func TestEachRefusalNamesTheKeyTheLineAndTheFix(t *testing.T) {
	inFolder(t)
	for text, want := range map[string]string{
		"[raft]\n\nhartbeat = \"1s\"":                `^c.toml:3: raft.hartbeat: no such setting; did you mean heartbeat\?$`,
		"[node]\nname = \"a\"\nNAME = \"b\"":         `^c.toml:3: node.NAME: .*did you mean name\?$`,
		"[log]\nlevel = \"info\"":                    `:2: log.level: .*level under \[logging\]`,
		"[log]\nflavour = 1":                         `\[log\] has snapshot_after, `,
		"\n[clustre]\nlisten = \":1\"\nvoter = true": `^c.toml:2: clustre: no such section; did you mean \[cluster\]\?$`,
		"data_dir = \"x\"":                           `:1: data_dir: is outside any section.*\[node\]`,
		"cluster = true":                             `:1: cluster: must be a section`,
		"[[cluster]]\nvoter = true":                  `:1: cluster: must be a section`,
		"[node.name]\nx = 1":                         `:1: node.name: must be text`,
		"raft.heartbeat = 150":                       `:1: raft.heartbeat: 150 has no unit; write "150ms"`,
		"raft = {heartbeat = \"0.5\"}":               `:1: raft.heartbeat: 0.5 has no unit`,
		"[raft]\r\nheartbeat = 50ms\r\n":             `:2: not valid TOML: .*double quotes`,
		"[node]\nname = “a”":                         `:2: .*curly quotes`,
		"[node]\nname = \"caf\xe9\"":                 `:2: .*save the file as UTF-8`,
		"\xff\xfe[\x00n\x00":                         `UTF-16.*save it as UTF-8`,
		"[raft]\nheartbeat = \"-1s\"":                `:2: .*too short`,
		"[raft]\nheartbeat = \"200ms\"":              `:2: raft.heartbeat: .*"100ms" or less`,
		"[raft]\nelection_timeout = \"60ms\"":        `:2: raft.election_timeout: .*"20ms" or less`,
		"[log]\nretention = \"7d\"":                  `write "168h"`,
		"[log]\nsegment_size = 16":                   `16B is out of range; choose from "64KiB"`,
		"[log]\nsnapshot_after = \"1,5GiB\"":         `is not a size`,
		"[log]\nsnapshot_after = -1":                 `is not a size`,
		"[logging]\nlevel = \"loud\"":                `not one of trace, debug`,
		"[node]\nname = \"a\\u001b\"":                `cannot be a name`,
		"[node]\ndata_dir = \"~/data\"":              `write the full path`,
		"[node]\ndata_dir = \"\"":                    `:2: node.data_dir: is empty`,
		"[ipc]\ngroup = \"0\"":                       `socket is in the data directory`,
		"[ipc]\ngroup = \"no-such-group\"":           `no group "no-such-group"`,
		"[http]\nlisten = \":7381\"":                 `:2: http.listen: .*needs a token`,
		"[cluster]\n":                                `(?s)node.data_dir: is required.*cluster.secret_file: is required`,
		clustered + `seeds = "a:1"`:                  `:5: cluster.seeds: must be a list`,
		clustered + `seeds = ["a"]`:                  `write it like "a:7380"`,
		clustered + `seeds = ["::1"]`:                `write it like "\[::1\]:7380"`,
		clustered + `seeds = ["a:1", "A:1"]`:         `listed twice`,
		clustered + `seeds = ["10.0.0.300:1"]`:       `neither an IP address nor a host name`,
		clustered + `advertise = "0.0.0.0:1"`:        `no address that another node can dial`,
		clustered + `listen = ":70000"`:              `no usable port`,
		clustered + `max_voters = 0`:                 `choose from 1 to 9`,
		clustered + `voter = "no"`:                   `true or false`,
		clustered + `replace_after = "100ms"`:        `at least "600ms"`,

		"[ipc]\nsocket = \"/" + strings.Repeat("s", 107) + "\"": `:2: ipc.socket: .* is 108 bytes long`,
		"[cluster]\nsecret_file = \"" + testSecret + "\"":       `holds the secret itself`,
		"[cluster]\nsecret = \"" + testSecret + "\"":            `did you mean secret_file`,
		testSecret + "\n":            `not valid TOML`,
		strings.Repeat("#\n", 1<<15): `is over 32KiB`,
	} {
		wantRefusal(t, text, want)
	}
	for variable, want := range map[string]string{
		"RAFTSIDECAR_RAFT_HEARTBEAT=50": `^RAFTSIDECAR_RAFT_HEARTBEAT: raft.heartbeat: 50 has no unit`,
		"RAFTSIDECAR_CLUSTER_SEED=a:1":  `did you mean RAFTSIDECAR_CLUSTER_SEEDS\?`,
		"RAFTSIDECAR_DATA_DIR=/x":       `did you mean RAFTSIDECAR_NODE_DATA_DIR\?`,
		"RAFTSIDECAR_LOG_LEVEL=debug":   `did you mean RAFTSIDECAR_LOGGING_LEVEL\?`,
		"RAFTSIDECAR_HTTP_PORT=80":      `\[http\] has listen, token_file`,
	} {
		wantRefusal(t, "", want, variable)
	}
}

func TestWeakOrExposedSecretsAreRefused(t *testing.T) {
	inFolder(t)
	for text, want := range map[string]string{
		"":                       `holds no secret`,
		"# old\nhunter2":         `line 2 of .* is not 32 random bytes`,
		testSecret[:62]:          `is not 32 random bytes`,
		strings.Repeat("ab", 32): `can be guessed`,
		base64.StdEncoding.EncodeToString([]byte("correct horse battery staple 123")): `can be guessed`,
	} {
		write(t, "secret", text, 0o600)
		wantRefusal(t, clustered, `c.toml:4: cluster.secret_file: .*`+want)
	}
	for _, mode := range []os.FileMode{0o644, 0o660, 0o602} {
		write(t, "secret", testSecret, mode)
		wantRefusal(t, clustered, `chmod 600`)
	}
	write(t, "secret", testSecret, 0o600)
	wantRefusal(t, clustered+"[http]\nlisten = \":1\"\ntoken_file = \"secret\"", `holds the cluster's secret`)
}

func TestCredentialsStandInForFilesAndNeverPrint(t *testing.T) {
	folder := inFolder(t)
	token := NewSecret()
	write(t, "secret", testSecret, 0o440)
	write(t, "token", token+"\r\n", 0o440)
	text := "[node]\ndata_dir = \"d\"\n[cluster]\n[http]\nlisten = \":1\""
	config := mustLoad(t, text, "CREDENTIALS_DIRECTORY="+folder)
	if len(config.Cluster.Secrets) != 1 || config.HTTP.Token != token {
		t.Fatal("the credentials were not read")
	}
	if _, err := LoadWithoutSecrets("c.toml", nil); err != nil {
		t.Fatal(err)
	}
	values, _ := Explain("c.toml", []string{"CREDENTIALS_DIRECTORY=" + folder})
	encoded, _ := json.Marshal([]any{config, values})
	printed := fmt.Sprintf("%v %+v %#v %v %x %s", config, config, config, config.Cluster, *config.Cluster, encoded)
	secret := config.Cluster.Secrets[0]
	for _, form := range []string{token, testSecret, fmt.Sprintf("%d", secret), base64.StdEncoding.EncodeToString(secret)} {
		if strings.Contains(printed, form) {
			t.Fatalf("leaked: %s", printed)
		}
	}
}

func TestFilesSavedOnWindowsReadTheSame(t *testing.T) {
	inFolder(t)
	second, _ := hex.DecodeString(NewSecret())
	secrets := testSecret + "\n\n# the old one\n " + base64.StdEncoding.EncodeToString(second) + "\n"
	write(t, "secret", secrets, 0o600)
	clean := mustLoad(t, clustered)
	windows := func(text string) string { return "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n") }
	write(t, "secret", windows(secrets), 0o600)
	if got := mustLoad(t, windows(clustered)); !reflect.DeepEqual(got, clean) || !slices.Equal(got.Cluster.Secrets[1], second) {
		t.Fatalf("got %v, want %v", got, clean)
	}
}

func TestChangedNamesExactlyWhatDiffers(t *testing.T) {
	inFolder(t)
	before := mustLoad(t, clustered)
	after := mustLoad(t, clustered+"seeds = [\"a:1\"]\n[raft]\nheartbeat = \"0.02s\"\nelection_timeout = \"0.3s\"")
	if got := Changed(before, after); !slices.Equal(got, []string{"cluster.seeds", "raft.heartbeat"}) {
		t.Fatal(got)
	}
	if got := Changed(before, mustLoad(t, "[node]\ndata_dir = \"data\"")); !slices.Equal(got, []string{"cluster"}) {
		t.Fatal(got)
	}
}

func TestPrintedValuesReadBackExactly(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		unit := rapid.SampledFrom([]time.Duration{time.Millisecond, time.Second, time.Minute, time.Hour}).Draw(t, "unit")
		duration := unit * time.Duration(rapid.IntRange(1, 100_000).Draw(t, "count"))
		if got, err := parseDuration(formatDuration(duration)); got != duration {
			t.Fatalf("%s: %v, %v", formatDuration(duration), got, err)
		}
		size := rapid.Int64Range(0, 1<<20).Draw(t, "size") << rapid.IntRange(0, 20).Draw(t, "shift")
		if got, err := parseSize(formatSize(size)); got != size {
			t.Fatalf("%s: %v, %v", formatSize(size), got, err)
		}
	})
}

func TestTheExampleAndTheReferenceHaveEveryKeyAndTrueDefaults(t *testing.T) {
	example, err := os.ReadFile("../../config.example.toml")
	reference, err2 := os.ReadFile("../../docs/configuration.md")
	if err := errors.Join(err, err2); err != nil {
		t.Fatal(err)
	}
	inFolder(t)
	write(t, "token", NewSecret(), 0o600)
	text := regexp.MustCompile(`(?m)^# (\w+ = )`).ReplaceAllString(string(example), "$1")
	meta, err := toml.Decode(text, new(any))
	if err != nil {
		t.Fatal(err)
	}
	all := defaults()
	for _, s := range all.settings() {
		if !meta.IsDefined(strings.Split(s.key, ".")...) || !strings.Contains(string(reference), "`"+s.key+"`") {
			t.Errorf("%s is missing", s.key)
		}
	}
	changed := Changed(mustLoad(t, string(example)), mustLoad(t, text, "RAFTSIDECAR_IPC_GROUP=0"))
	want := []string{"node.name", "ipc.group", "cluster.advertise", "log.retention", "http.listen", "http.token_file"}
	if !slices.Equal(changed, want) {
		t.Errorf("these differ from their defaults: %v", changed)
	}
}

// TestMain fixes the seed. -rapid.seed=0 draws a fresh one.
func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	m.Run()
}
