// Command mutants tests the tests: it plants classic bugs, one at a time, and fails unless each is
// caught. The source is never changed, since the go command's -overlay puts each bug in.
//
//	go run ./tests/mutants [-v] [PATTERN]
//
// PATTERN picks bugs by their description, and -v shows how each test failed.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"slices"
	"syscall"
	"time"
)

func main() {
	verbose := flag.Bool("v", false, "show the output of the test that caught each bug")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, flag.Arg(0), *verbose)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(ctx context.Context, pattern string, verbose bool) error {
	wanted, err := regexp.Compile(pattern)
	if err != nil {
		return err
	}
	chosen := slices.DeleteFunc(slices.Clone(mutants), func(m mutant) bool { return !wanted.MatchString(m.bug) })
	if len(chosen) == 0 {
		return fmt.Errorf("no bug matches %q", pattern)
	}
	c, err := newCourt(ctx)
	if err != nil {
		return err
	}
	defer c.close()
	if err := c.checkJudges(ctx, chosen); err != nil {
		return err
	}
	missed := 0
	for _, m := range chosen {
		found, err := c.try(ctx, m)
		switch {
		case ctx.Err() != nil:
			return errors.New("interrupted")
		case err != nil:
			missed++
			fmt.Printf("BROKEN    %s: %v\n", m.bug, err)
		case found.test == "":
			missed++
			fmt.Printf("SURVIVED  %s\n", m.bug)
		default:
			fmt.Printf("caught    %-58s %s\n", m.bug, found.test)
		}
		if verbose {
			fmt.Print(found.output)
		}
	}
	fmt.Printf("%d of %d caught, in %v of processor time\n", len(chosen)-missed, len(chosen), c.spent.Round(time.Second))
	if missed > 0 {
		return errors.New("a bug that survives needs a new test, and a broken one needs its edit in tests/mutants/mutants.go mended")
	}
	return nil
}
