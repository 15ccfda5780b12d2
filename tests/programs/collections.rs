//! Spends about as many milliseconds of CPU time as it is told in the standard collections.
use std::collections::{BTreeMap, HashMap};
use std::os::raw::c_long;

extern "C" {
    fn clock() -> c_long;
}

#[inline(never)]
fn work(round: u64) -> usize {
    let words: Vec<String> = (0..2000).map(|i| format!("{:x}", i * round % 977)).collect();
    let mut counts: HashMap<&str, usize> = HashMap::new();
    for word in &words {
        *counts.entry(word).or_default() += 1;
    }
    counts.into_iter().collect::<BTreeMap<_, _>>().len()
}

fn main() {
    let milliseconds: c_long = std::env::args().nth(1).unwrap().parse().unwrap();
    let spin = move || (1..).take_while(|_| unsafe { clock() } < milliseconds * 1000).map(work).sum();
    let thread = std::thread::spawn(spin);
    let total: usize = spin();
    assert!(total + thread.join().unwrap() > 0);
}
