//! Alone in its process, since it looks at the memory of the whole.

#![cfg(target_env = "gnu")]

use ringlog_runtime::release_free_memory;

fn resident_pages() -> usize {
    let sizes = std::fs::read_to_string("/proc/self/statm").unwrap();
    sizes.split(' ').nth(1).unwrap().parse().unwrap()
}

#[test]
fn free_pages_below_a_block_in_use_go_back_to_the_kernel() {
    let at_first = resident_pages();
    let mut blocks: Vec<_> = (0..2000).map(|_| vec![1_u8; 16 << 10]).collect();
    let last = std::hint::black_box(&mut blocks).pop();
    blocks.clear();
    let kept = resident_pages() - at_first;

    release_free_memory();
    assert!(resident_pages() < at_first + kept / 2);
    assert_eq!(last, Some(vec![1; 16 << 10]));
}
