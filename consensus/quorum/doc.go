// Package quorum says who belongs to a cluster and what counts as a majority of it, also while
// the voters change by joint consensus. It is pure.
package quorum
