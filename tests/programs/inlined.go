// Spends its time in a function that is inlined twice over.
package main

var sink int

func innermost(i int) { sink = sink*i/(i|1) + i/(sink|1) }

func middle(i int) { innermost(i) }

//go:noinline
func real() {
	for i := 0; i < 20000000; i++ {
		middle(i)
	}
}

func main() { real() }
