//! Orders nodes' names as people count: `node2` before `node10`.

use std::cmp::Ordering;

pub fn compare(a: &str, b: &str) -> Ordering {
    parts(a).cmp(parts(b)).then_with(|| a.cmp(b))
}

/// Runs of digits and of other bytes. A number sorts by its length first, so it may be of any size.
fn parts(name: &str) -> impl Iterator<Item = (Option<usize>, &[u8])> {
    name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()).map(|run| {
        let digits = &run[run.iter().take_while(|byte| **byte == b'0').count()..];
        if run[0].is_ascii_digit() { (Some(digits.len()), digits) } else { (None, run) }
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn numbers_in_names_sort_by_value() {
        let sorted = ["gpu", "gpu9", "node02", "node2", "node10", "r1n2", "r1n10", "r2n1"];
        let mut names = sorted;
        names.reverse();
        names.sort_by(|a, b| super::compare(a, b));
        assert_eq!(names, sorted);
    }
}
