package ledger

// queue holds a lock's waiters in order. Any of them is found or leaves in constant time.
type queue struct {
	first, last *waiter
	byOwner     map[string]*waiter
}

type waiter struct {
	contender
	before, after *waiter
}

func newQueue(contenders []contender) (q queue) {
	for _, next := range contenders {
		q.add(next)
	}
	return q
}

func (q *queue) add(next contender) {
	added := &waiter{contender: next, before: q.last}
	if q.last == nil {
		q.first, q.byOwner = added, map[string]*waiter{}
	} else {
		q.last.after = added
	}
	q.last, q.byOwner[next.Owner] = added, added
}

func (q *queue) remove(owner string) (found bool) {
	leaving := q.byOwner[owner]
	if leaving == nil {
		return false
	}
	delete(q.byOwner, owner)
	if leaving.before == nil {
		q.first = leaving.after
	} else {
		leaving.before.after = leaving.after
	}
	if leaving.after == nil {
		q.last = leaving.before
	} else {
		leaving.after.before = leaving.before
	}
	return true
}

func (q *queue) list() (contenders []contender) {
	for next := q.first; next != nil; next = next.after {
		contenders = append(contenders, next.contender)
	}
	return contenders
}
