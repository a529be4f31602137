package jsonpack

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/vmihailenco/msgpack/v5"
	"github.com/vmihailenco/msgpack/v5/msgpcode"

	"raftsidecar/internal/printable"
	"raftsidecar/ipc"
)

const timestampExtension = -1

// Shower turns msgpack into JSON. Its zero value is ready. What JSON lacks becomes an object with
// one key: $bin, $str (not UTF-8), $ext, $time, $float (NaN or infinite), or $map (a key is not text).
type Shower struct {
	source  []byte
	reader  bytes.Reader
	decoder *msgpack.Decoder
	out     []byte
	ends    []int // where each key and value of the open maps ends in out
}

// Append adds one msgpack value to out, as one line of JSON that is safe on a terminal.
func (s *Shower) Append(out, value []byte) ([]byte, error) {
	s.source, s.out, s.ends = value, out, s.ends[:0]
	s.reader.Reset(value)
	if s.decoder == nil {
		s.decoder = msgpack.NewDecoder(&s.reader) // it reads a ByteScanner with no buffer of its own
	}
	err := s.value(0)
	if err == nil && s.reader.Len() > 0 {
		err = errors.New("bytes follow the value")
	}
	if err != nil {
		return out, fmt.Errorf("not one msgpack value: %w", err)
	}
	return s.out, nil
}

func (s *Shower) value(depth int) error {
	code, err := s.decoder.PeekCode()
	switch {
	case err != nil:
		return err
	case depth > ipc.MaxCommandDepth:
		return errors.New("nested too deep")
	case msgpcode.IsFixedArray(code), code == msgpcode.Array16, code == msgpcode.Array32:
		return s.array(depth)
	case msgpcode.IsFixedMap(code), code == msgpcode.Map16, code == msgpcode.Map32:
		return s.object(depth)
	case msgpcode.IsString(code), msgpcode.IsBin(code):
		return s.text(msgpcode.IsBin(code))
	case msgpcode.IsExt(code):
		return s.extension()
	default:
		return s.scalar(code)
	}
}

func (s *Shower) scalar(code byte) error {
	switch code {
	case msgpcode.Nil:
		s.out = append(s.out, "null"...)
		return s.decoder.DecodeNil()
	case msgpcode.True, msgpcode.False:
		s.out = strconv.AppendBool(s.out, code == msgpcode.True)
		return s.decoder.Skip()
	case msgpcode.Float, msgpcode.Double:
		value, err := s.decoder.DecodeFloat64()
		s.out = appendFloat(s.out, value)
		return err
	case msgpcode.Uint64:
		value, err := s.decoder.DecodeUint64()
		s.out = strconv.AppendUint(s.out, value, 10)
		return err
	default:
		value, err := s.decoder.DecodeInt64()
		s.out = strconv.AppendInt(s.out, value, 10)
		return err
	}
}

func appendFloat(out []byte, value float64) []byte {
	if math.IsNaN(value) || math.IsInf(value, 0) {
		return fmt.Appendf(out, `{"$float":"%v"}`, value)
	}
	if size := math.Abs(value); size != 0 && (size < 1e-6 || size >= 1e21) {
		return strconv.AppendFloat(out, value, 'e', -1, 64)
	}
	out = strconv.AppendFloat(out, value, 'f', -1, 64)
	if value == math.Trunc(value) {
		out = append(out, ".0"...) // so that it reads back as a float
	}
	return out
}

// take gives the next bytes in place, so that a declared length allocates nothing.
func (s *Shower) take(length int) ([]byte, error) {
	if length > s.reader.Len() {
		return nil, io.ErrUnexpectedEOF
	}
	end, err := s.reader.Seek(int64(length), io.SeekCurrent)
	return s.source[int(end)-length : end], err
}

func (s *Shower) text(binary bool) error {
	length, err := s.decoder.DecodeBytesLen()
	if err != nil {
		return err
	}
	data, err := s.take(length)
	switch {
	case binary:
		s.tagged(`{"$bin":"`, data, `"}`)
	case !utf8.Valid(data):
		s.tagged(`{"$str":"`, data, `"}`)
	default:
		s.out = AppendString(s.out, data)
	}
	return err
}

func (s *Shower) extension() error {
	whole := s.source[len(s.source)-s.reader.Len():]
	kind, length, err := s.decoder.DecodeExtHeader()
	if err != nil {
		return err
	}
	data, err := s.take(length)
	var moment time.Time
	if err == nil && kind == timestampExtension && msgpack.Unmarshal(whole, &moment) == nil {
		if quoted, outOfRange := moment.UTC().MarshalJSON(); outOfRange == nil {
			s.out = fmt.Appendf(s.out, `{"$time":%s}`, quoted)
			return nil
		}
	}
	s.tagged(fmt.Sprintf(`{"$ext":[%d,"`, kind), data, `"]}`)
	return err
}

func (s *Shower) tagged(before string, data []byte, after string) {
	s.out = append(base64.StdEncoding.AppendEncode(append(s.out, before...), data), after...)
}

func (s *Shower) array(depth int) error {
	length, err := s.decoder.DecodeArrayLen()
	s.out = append(s.out, '[')
	for i := 0; i < length && err == nil; i++ {
		if i > 0 {
			s.out = append(s.out, ',')
		}
		err = s.value(depth + 1)
	}
	s.out = append(s.out, ']')
	return err
}

func (s *Shower) object(depth int) error {
	length, err := s.decoder.DecodeMapLen()
	if err != nil {
		return err
	}
	start, mark, textKeys := len(s.out), len(s.ends), true
	s.out = append(s.out, '{')
	for i := range 2 * length {
		if i > 0 {
			s.out = append(s.out, ",:"[i%2])
		}
		begin := len(s.out)
		if err := s.value(depth + 1); err != nil {
			return err
		}
		textKeys = textKeys && (i%2 == 1 || s.out[begin] == '"')
		s.ends = append(s.ends, len(s.out)-start)
	}
	s.out = append(s.out, '}')
	if !textKeys {
		s.out = appendPairs(s.out[:start], slices.Clone(s.out[start:]), s.ends[mark:])
	}
	s.ends = s.ends[:mark]
	return nil
}

// appendPairs rewrites {k:v,k:v}, whose keys and values stop at ends, as {"$map":[[k,v],[k,v]]}.
func appendPairs(out, object []byte, ends []int) []byte {
	out = append(out, `{"$map":[`...)
	begin := 1
	for i := 0; i < len(ends); i += 2 {
		out = fmt.Appendf(out, "[%s,%s],", object[begin:ends[i]], object[ends[i]+1:ends[i+1]])
		begin = ends[i+1] + 1
	}
	return append(out[:len(out)-1], "]}"...)
}

// AppendString adds UTF-8 text as a JSON string that is safe on a terminal.
func AppendString(out, text []byte) []byte {
	const special, letters = "\"\\\n\r\t", `"\nrt`
	out = append(out, '"')
	for {
		at := bytes.IndexAny(text, special)
		if at < 0 {
			return append(printable.Append(out, text), '"')
		}
		out = append(printable.Append(out, text[:at]), '\\', letters[bytes.IndexByte([]byte(special), text[at])])
		text = text[at+1:]
	}
}
