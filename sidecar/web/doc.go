// Package web serves a node's read-only HTTP side: the two probes, the JSON API, Prometheus
// metrics and the dashboard. Nothing here changes the node or shows a command.
package web
