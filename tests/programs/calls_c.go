// Spends its CPU time, in milliseconds, in main.main > main.work > c_outer > c_leaf.
package main

/*
#include <time.h>
static volatile unsigned long sink;
__attribute__((noinline)) void c_leaf(void) { for (int i = 0; i < 200000; i++) sink++; }
__attribute__((noinline)) long c_outer(void) { c_leaf(); return clock() / (CLOCKS_PER_SEC / 1000); }
*/
import "C"

import (
	"os"
	"strconv"
)

//go:noinline
func work(milliseconds int) {
	for int(C.c_outer()) < milliseconds {
	}
}

func main() {
	milliseconds, _ := strconv.Atoi(os.Args[1])
	work(milliseconds)
}
