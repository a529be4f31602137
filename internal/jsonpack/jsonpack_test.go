package jsonpack

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"flag"
	"reflect"
	"strings"
	"testing"
	"unicode"

	"github.com/vmihailenco/msgpack/v5"
	"pgregory.net/rapid"
)

func TestJSONComesBackAsItWasWritten(t *testing.T) {
	var packer Packer
	var shower Shower
	for text, want := range map[string]string{
		`{"z":1,"a":[],"10":{},"2":{"z":null}}`:                        "",
		`[9007199254740993,18446744073709551615,-9223372036854775808]`: "",
		`[1,1.0,-0.0,0.1,1e+21,1e-07,true,false]`:                      "",
		`"é😀<&>\"\\\n\t\u0000\u001b\u007f\u009b\u202e"`:                "",
		" { \"a\" :\t[ 1 , 2E2 ] }\r":                                  `{"a":[1,200.0]}`,
		`"\ud83d\ude00\/\\ud800"`:                                      `"😀/\\ud800"`,

		strings.Repeat("[", 64) + "1" + strings.Repeat("]", 64): "",
	} {
		packed, err := packer.Pack([]byte(text))
		if err != nil {
			t.Fatalf("%s: %v", text, err)
		}
		if want == "" {
			want = text
		}
		if got, err := shower.Append(nil, packed); string(got) != want {
			t.Errorf("got %s (%v), want %s", got, err, want)
		}
	}
}

func TestWhatWouldBeAlteredIsRefused(t *testing.T) {
	var packer Packer
	for text, want := range map[string]string{
		``:                     "not one JSON value",
		`1 2`:                  "at byte 3",
		`{"a":1,}`:             "not one JSON value",
		`NaN`:                  "not one JSON value",
		"\"caf\xe9\"":          "not UTF-8",
		`"\ud800"`:             "half of a surrogate pair",
		`{"\ude00\ud83d":1}`:   "half of a surrogate pair",
		`18446744073709551616`: "put it in quotes",
		`1e999`:                "put it in quotes",
		`{"a":1,"\u0061":2}`:   `key "a" twice`,

		strings.Repeat("[", 65) + strings.Repeat("]", 65): "64 levels",
		`"` + strings.Repeat("x", 4<<20) + `"`:            "the limit is 4194304",
	} {
		if _, err := packer.Pack([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.50s: got %v, want %s", text, err, want)
		}
	}
}

func TestWhatJSONLacksIsTagged(t *testing.T) {
	var shower Shower
	for packed, want := range map[string]string{
		"c403010203":             `{"$bin":"AQID"}`,
		"a2ff1b":                 `{"$str":"/xs="}`,
		"d40507":                 `{"$ext":[5,"Bw=="]}`,
		"d4ff07":                 `{"$ext":[-1,"Bw=="]}`,
		"d6ff00000001":           `{"$time":"1970-01-01T00:00:01Z"}`,
		"92ca7fc00000caff800000": `[{"$float":"NaN"},{"$float":"-Inf"}]`,
		"82a1618101c002a162":     `{"$map":[["a",{"$map":[[1,null]]}],[2,"b"]]}`,
	} {
		value, _ := hex.DecodeString(packed)
		if got, err := shower.Append([]byte(">"), value); string(got) != ">"+want {
			t.Errorf("%s: got %s (%v), want %s", packed, got, err, want)
		}
	}
}

func TestFieldFindsOnlyTheTopLevel(t *testing.T) {
	text := []byte(`{"a": {"at": 1}, "b": ["at", "}"], "at" : "now", "c": [[2]]}`)
	for name, want := range map[string]string{"at": `"now"`, "c": "[[2]]", "d": ""} {
		if got := Field(text, name); string(got) != want {
			t.Errorf("%s: got %s, want %s", name, got, want)
		}
	}
}

func values(depth int) *rapid.Generator[any] {
	kinds := []*rapid.Generator[any]{rapid.String().AsAny(), rapid.Int64().AsAny(), rapid.Uint64().AsAny(), rapid.Bool().AsAny()}
	if depth > 0 {
		inner := values(depth - 1)
		kinds = append(kinds, rapid.SliceOfN(inner, 0, 20).AsAny(), rapid.MapOfN(rapid.String(), inner, 0, 20).AsAny())
	}
	return rapid.OneOf(kinds...)
}

func TestBothWaysAgreeWithTheLibraries(t *testing.T) {
	var packer Packer
	var shower Shower
	decode := func(text []byte) (value any) {
		decoder := json.NewDecoder(bytes.NewReader(text))
		decoder.UseNumber()
		_ = decoder.Decode(&value)
		return value
	}
	rapid.Check(t, func(t *rapid.T) {
		text, _ := json.MarshalIndent(values(3).Draw(t, "value"), "", " ")
		packed, err := packer.Pack(text)
		var unpacked any
		if err != nil || msgpack.Unmarshal(packed, &unpacked) != nil {
			t.Fatal(err)
		}
		again, _ := json.Marshal(unpacked)
		shown, err := shower.Append(nil, packed)
		if want := decode(text); !reflect.DeepEqual(decode(again), want) || !reflect.DeepEqual(decode(shown), want) {
			t.Fatalf("%s became %s and %s (%v)", text, again, shown, err)
		}
	})
}

func TestAnyBytesGiveAnErrorOrPrintableJSON(t *testing.T) {
	var shower Shower
	rapid.Check(t, func(t *rapid.T) {
		data := rapid.SliceOfN(rapid.Byte(), 0, 31).Draw(t, "data")
		for _, value := range [][]byte{data, append([]byte{0xa0 + byte(len(data))}, data...)} {
			if shown, err := shower.Append(nil, value); err == nil && (!json.Valid(shown) || bytes.ContainsFunc(shown, unicode.IsControl)) {
				t.Fatalf("%x gave %q", value, shown)
			}
		}
	})
}

// TestMain fixes the seed. -rapid.seed=0 draws a fresh one.
func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	m.Run()
}
