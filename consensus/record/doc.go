// Package record is the log's format. A request is one record, which spans as many indexes as it
// has commands. The same bytes travel to the leader, to disk and to followers. It is pure.
//
// All integers are little-endian.
//
//	 0 size u32       4 kind u8        5 flags u8       6 key length u16
//	 8 count u32     12 fence length u16               14 zero u16
//	16 index u64     24 term u64      32 time i64
//	40 partition u32 44 indexes before this one in its partition u32
//	48 session u64   56 seq u64       64 settled u64
//	72 key | fence: token u64, lock name | event times: count × i64 | body
//
// The body of a Commands record is its commands, each as a msgpack bin value.
package record
