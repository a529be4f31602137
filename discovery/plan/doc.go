// Package plan decides who belongs to a cluster: whether blank nodes found one, which learners are
// promoted, which dead voters are replaced, and whether an operator's change is safe. It gives a
// reason for what it does and for what it holds back. It is pure: the same view gives the same plan.
package plan
