// Spends its CPU time, in milliseconds, in main.work and its callees, and keeps the garbage
// collector and the scheduler busy.
package main

import (
	"os"
	"sort"
	"strconv"
	"syscall"
	"time"
)

type node struct {
	next *node
	text string
}

var kept *node

func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

//go:noinline
func allocate() {
	var list *node
	for i := 0; i < 20000; i++ {
		list = &node{list, strconv.Itoa(i)}
	}
	kept = list
}

//go:noinline
func shuffle() {
	numbers := make([]int, 2000)
	for i := range numbers {
		numbers[i] = i * int(time.Now().UnixNano()) % 1999
	}
	sort.Ints(numbers)
}

//go:noinline
func work(limit time.Duration, results chan<- int) {
	for cpuTime() < limit {
		allocate()
		shuffle()
		results <- 1
	}
	close(results)
}

func main() {
	milliseconds, _ := strconv.Atoi(os.Args[1])
	results := make(chan int)
	go work(time.Duration(milliseconds)*time.Millisecond, results)
	for range results {
	}
}
