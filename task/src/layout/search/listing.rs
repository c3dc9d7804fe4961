//! The names in one folder, and those of them that a glob may match, found without trying all.

use std::{
    ffi::OsString,
    fs::FileType,
    os::unix::ffi::OsStrExt,
    sync::{
        OnceLock,
        atomic::{AtomicUsize, Ordering},
    },
};

/// Sorting every tail of every name pays once the folder has been read through this often.
const PASSES_BEFORE_INDEXING: usize = 32;

#[derive(Default)]
pub(super) struct Listing {
    /// In order of name.
    entries: Vec<(OsString, FileType)>,
    /// How many entries searches have been given so far.
    tried: AtomicUsize,
    /// A place in `entries` and one in that name, in order of the text from there on.
    tails: OnceLock<Vec<(u32, u32)>>,
}

impl Listing {
    pub fn new(mut entries: Vec<(OsString, FileType)>) -> Self {
        entries.sort_unstable_by(|(one, _), (other, _)| one.cmp(other));
        Self { entries, ..Self::default() }
    }

    /// At least the entries whose names start with the first of `texts` and hold the others.
    pub fn candidates(&self, texts: &[Vec<u8>]) -> Vec<&(OsString, FileType)> {
        let prefix = texts.first().map_or(&[][..], Vec::as_slice);
        let from = self.entries.partition_point(|(name, _)| name.as_bytes() < prefix);
        let rest = &self.entries[from..];
        let by_prefix = &rest[..rest.partition_point(|it| it.0.as_bytes().starts_with(prefix))];
        let tried = self.tried.fetch_add(by_prefix.len(), Ordering::Relaxed);
        let others = texts.iter().skip(1).filter(|text| !text.is_empty());
        let others = others.filter(|_| tried > PASSES_BEFORE_INDEXING * self.entries.len());
        let holders = others.map(|text| self.tails_starting_with(text));
        let fewest = holders.min_by_key(|tails| tails.len());
        let Some(tails) = fewest.filter(|tails| tails.len() < by_prefix.len()) else {
            return by_prefix.iter().collect();
        };
        let mut places: Vec<u32> = tails.iter().map(|(place, _)| *place).collect();
        places.sort_unstable();
        places.dedup();
        places.into_iter().map(|place| &self.entries[place as usize]).collect()
    }

    fn tails_starting_with(&self, text: &[u8]) -> &[(u32, u32)] {
        let all = self.tails.get_or_init(|| {
            let names = (0..).zip(&self.entries);
            let tails =
                names.flat_map(|(at, it)| (0..it.0.len() as u32).map(move |from| (at, from)));
            let mut tails: Vec<(u32, u32)> = tails.collect();
            tails.sort_unstable_by_key(|at| self.tail(*at));
            tails
        });
        let rest = &all[all.partition_point(|at| self.tail(*at) < text)..];
        &rest[..rest.partition_point(|at| self.tail(*at).starts_with(text))]
    }

    fn tail(&self, (place, from): (u32, u32)) -> &[u8] {
        &self.entries[place as usize].0.as_bytes()[from as usize..]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_that_many_globs_search_is_no_longer_read_through() {
        let kind = std::fs::metadata(".").unwrap().file_type();
        let names = (0..100).map(|number| (format!("a_{number}_1.fq").into(), kind));
        let listing = Listing::new(names.collect());
        let texts = ["", "_7_", ".fq"].map(Vec::from);
        let counts: Vec<usize> = (0..40).map(|_| listing.candidates(&texts).len()).collect();
        assert_eq!((counts[0], counts[39]), (100, 1));
        assert_eq!(listing.candidates(&texts)[0].0, "a_7_1.fq");
    }
}
