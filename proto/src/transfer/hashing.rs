//! Hashes files. Nothing can be sent before its hash is known, so a large one gets several threads.

use std::{fs::File, io, ops::Range, os::unix::fs::FileExt, thread};

use blake3::{
    Hash, Hasher,
    hazmat::{self, ChainingValue, HasherExt, Mode},
};

use super::disk::CHUNK_BYTES;

/// Less is not worth a thread.
const SPLIT_BYTES: u64 = 32 << 20;
/// The parts are halved this often at most, which makes four threads.
const SPLITS: u32 = 2;

/// Hashes the first `size` bytes of a file. It ends even if the file keeps growing.
pub fn hash_file(file: &File, size: u64) -> io::Result<Hash> {
    if size > SPLIT_BYTES {
        let [left, right] = hash_halves(file, 0..size, SPLITS)?;
        return Ok(hazmat::merge_subtrees_root(&left, &right, Mode::Hash));
    }
    let mut hasher = Hasher::new();
    hash_range(file, 0..size, &mut hasher)?;
    Ok(hasher.finalize())
}

fn hash_halves(file: &File, range: Range<u64>, splits: u32) -> io::Result<[ChainingValue; 2]> {
    let middle = range.start + hazmat::left_subtree_len(range.end - range.start);
    let hash_left = || hash_part(file, range.start..middle, splits - 1);
    thread::scope(|scope| {
        let helper = thread::Builder::new().spawn_scoped(scope, hash_left);
        let right = hash_part(file, middle..range.end, splits - 1)?;
        let left = match helper {
            Ok(helper) => helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            Err(_) => hash_left(),
        };
        Ok([left?, right])
    })
}

fn hash_part(file: &File, range: Range<u64>, splits: u32) -> io::Result<ChainingValue> {
    if splits > 0 && range.end - range.start > SPLIT_BYTES {
        let [left, right] = hash_halves(file, range, splits)?;
        return Ok(hazmat::merge_subtrees_non_root(&left, &right, Mode::Hash));
    }
    let mut hasher = Hasher::new();
    hasher.set_input_offset(range.start);
    hash_range(file, range, &mut hasher)?;
    Ok(hasher.finalize_non_root())
}

pub(super) fn hash_range(file: &File, range: Range<u64>, hasher: &mut Hasher) -> io::Result<()> {
    let next = |at: u64| (range.end - at).min(CHUNK_BYTES as u64) as usize;
    let mut buffer = vec![0; next(range.start)];
    for at in range.clone().step_by(CHUNK_BYTES) {
        file.read_exact_at(&mut buffer[..next(at)], at)?;
        hasher.update(&buffer[..next(at)]);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_give_the_same_hash_as_one_pass_and_notice_a_short_file() {
        let file = tempfile::tempfile().unwrap();
        let mut data = vec![0; 3 * SPLIT_BYTES as usize + 1_025];
        (0..data.len()).step_by(999).for_each(|at| data[at] = fastrand::u8(..));
        file.write_all_at(&data, 0).unwrap();
        for size in [0, 1, SPLIT_BYTES + 1, 2 * SPLIT_BYTES, data.len() as u64] {
            assert_eq!(hash_file(&file, size).unwrap(), blake3::hash(&data[..size as usize]));
        }
        assert!(hash_file(&file, data.len() as u64 + 1).is_err());
    }
}
