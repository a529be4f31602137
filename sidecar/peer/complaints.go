package peer

import (
	"errors"
	"net"
	"sync"
	"time"

	"github.com/rs/zerolog"
)

const (
	complaintPeriod = time.Minute
	maxComplaints   = 32
)

// complaints logs failed handshakes. Those that need an operator are warnings, once a period for
// each host and cause. The rest, such as port scans and nodes that are stopping, are for debugging.
type complaints struct {
	logger zerolog.Logger

	mu    sync.Mutex
	since time.Time
	made  map[complaint]bool
}

type complaint struct {
	host  string
	cause error
}

func (c *complaints) report(address net.Addr, err error) {
	level := zerolog.DebugLevel
	host, _, _ := net.SplitHostPort(address.String())
	for _, cause := range []error{errWrongSecret, errVersion, errOtherCluster} {
		if errors.Is(err, cause) && c.isNew(complaint{host, cause}) {
			level = zerolog.WarnLevel
		}
	}
	c.logger.WithLevel(level).Stringer("address", address).Err(err).Msg("no connection with a peer")
}

func (c *complaints) isNew(key complaint) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.made == nil || time.Since(c.since) >= complaintPeriod {
		c.since, c.made = time.Now(), map[complaint]bool{}
	}
	if c.made[key] || len(c.made) >= maxComplaints {
		return false
	}
	c.made[key] = true
	return true
}
