module raftsidecar/tests/oracle

go 1.26.0

replace raftsidecar => ../..

require (
	go.etcd.io/raft/v3 v3.7.0
	raftsidecar v0.0.0
)

require (
	github.com/vmihailenco/msgpack/v5 v5.4.1 // indirect
	github.com/vmihailenco/tagparser/v2 v2.0.0 // indirect
	google.golang.org/protobuf v1.36.12 // indirect
)
