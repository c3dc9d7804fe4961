//! Compares patterns with each other, where there are no files to match them against yet.

use std::path::Path;

use super::{Glob, Part, RAW_BYTE, Token, matches, plain_start};

/// A plain path, with a glob below it or none.
#[derive(Clone, Copy)]
pub struct Reach<'a> {
    pub plain: &'a Path,
    pub glob: Option<&'a Glob>,
    /// What it matches is probably no folder, so a bare `*` or `**` does not look inside that.
    pub is_file: bool,
}

impl Reach<'_> {
    /// Whether some path could match both, or match one and lie in a folder that matches the other.
    pub fn overlaps(self, other: Self) -> bool {
        let plain = [self, other].map(|it| it.plain.iter().map(Part::plain).collect::<Vec<_>>());
        let star = Part::Name(vec![Token::AnyRun]);
        let [ours, theirs] = [(self, &plain[0]), (other, &plain[1])].map(|(reach, plain)| {
            let wild = reach.glob.map_or(&[][..], |glob| &glob.parts);
            let mut parts: Vec<&Part> = plain.iter().chain(wild).collect();
            // With all that lies in a match, `d/**` is `d/*`.
            if let Some(last @ Part::AnyDepth) = parts.last_mut() {
                *last = &star;
            }
            parts
        });
        if ours.is_empty() || theirs.is_empty() {
            return true;
        }
        let enters = |reach: Self, by: &Part| !reach.is_file || (*by != star && by.is_name());
        reaches_end(ours.len(), theirs.len(), |at, other_at, next| {
            let (one, two) = (ours[at], theirs[other_at]);
            next.extend((!one.is_name()).then_some((at + 1, other_at)));
            next.extend((!two.is_name()).then_some((at, other_at + 1)));
            if !one.shares_name_with(two) {
                return false;
            }
            let after = (at + usize::from(one.is_name()), other_at + usize::from(two.is_name()));
            match (after.0 == ours.len(), after.1 == theirs.len()) {
                (true, true) => true,
                (true, false) => enters(self, two),
                (false, true) => enters(other, one),
                (false, false) => {
                    next.push(after);
                    false
                }
            }
        })
    }
}

impl Glob {
    /// How many names a match has, unless `**` leaves that open.
    pub(crate) fn depth(&self) -> Option<usize> {
        (!self.has_any_depth()).then_some(self.parts.len())
    }

    /// What every match starts with.
    pub(crate) fn plain_prefix(&self) -> Vec<u8> {
        self.parts.first().and_then(|part| part.plain_runs().next()).unwrap_or_default()
    }

    /// What every match ends with.
    pub(crate) fn plain_suffix(&self) -> Vec<u8> {
        let last = self.parts.last().into_iter().flat_map(Part::plain_runs);
        last.last().unwrap_or_default()
    }

    /// Texts that every match holds.
    pub(crate) fn plain_runs(&self) -> impl Iterator<Item = Vec<u8>> {
        self.parts.iter().flat_map(Part::plain_runs).filter(|run| !run.is_empty())
    }

    /// A wider pattern, whose only wildcards are `any` for `*`, and twice that for `**`.
    pub(crate) fn outline(&self, any: u8) -> Vec<u8> {
        let names = self.parts.iter().map(|part| match part {
            Part::AnyDepth => vec![any; 2],
            Part::Name(_) => {
                let mut name = part.plain_runs().collect::<Vec<_>>().join(&any);
                name.dedup_by(|one, two| (*one, *two) == (any, any));
                name
            }
        });
        names.collect::<Vec<_>>().join(&b'/')
    }
}

impl Part {
    fn is_name(&self) -> bool {
        matches!(self, Self::Name(_))
    }

    /// The texts before, between and after its wildcards.
    pub(super) fn plain_runs(&self) -> impl Iterator<Item = Vec<u8>> {
        let tokens = if let Self::Name(tokens) = self { &tokens[..] } else { &[] };
        tokens.split(|token| !matches!(token, Token::Exactly(_))).map(plain_start)
    }

    fn shares_name_with(&self, other: &Self) -> bool {
        let is_hidden = |tokens: &[Token]| tokens.first() == Some(&Token::Exactly('.' as u32));
        match (self, other) {
            (Self::Name(one), Self::Name(two)) => {
                is_hidden(one) == is_hidden(two) && share_text(one, two)
            }
            (Self::Name(tokens), _) | (_, Self::Name(tokens)) => !is_hidden(tokens),
            _ => true,
        }
    }
}

fn share_text(one: &[Token], two: &[Token]) -> bool {
    let literal = |tokens: &[Token]| -> Option<Vec<u32>> {
        let code =
            |token: &Token| if let Token::Exactly(code) = token { Some(*code) } else { None };
        tokens.iter().map(code).collect()
    };
    if let Some((tokens, name)) = literal(two).map(|name| (one, name)) {
        return matches(tokens, &name);
    }
    reaches_end(one.len() + 1, two.len() + 1, |at, other_at, next| {
        match (one.get(at), two.get(other_at)) {
            (None, None) => return true,
            // A `*` ends here, or takes what the other's token stands for.
            (Some(Token::AnyRun), _) | (_, Some(Token::AnyRun)) => {
                next.extend((at < one.len()).then_some((at + 1, other_at)));
                next.extend((other_at < two.len()).then_some((at, other_at + 1)));
            }
            (Some(ours), Some(theirs)) if ours.shares_character_with(theirs) => {
                next.push((at + 1, other_at + 1));
            }
            _ => {}
        }
        false
    })
}

impl Token {
    fn shares_character_with(&self, other: &Self) -> bool {
        // The least character that two sets share is at the edge of a range.
        let edges = [self, other].into_iter().flat_map(|token| match token {
            Self::Exactly(code) => vec![*code],
            Self::Set { ranges, .. } => {
                ranges.iter().flat_map(|(low, high)| [*low, high + 1]).collect()
            }
            Self::AnyRun => Vec::new(),
        });
        let fits = |token: &Self, code| matches(std::slice::from_ref(token), &[code]);
        edges.chain([RAW_BYTE]).any(|code| fits(self, code) && fits(other, code))
    }
}

/// Searches pairs of places from (0, 0), each once, until `visit` says that it is at the end.
fn reaches_end(
    rows: usize,
    columns: usize,
    mut visit: impl FnMut(usize, usize, &mut Vec<(usize, usize)>) -> bool,
) -> bool {
    let (mut seen, mut next) = (vec![false; rows * columns], vec![(0, 0)]);
    while let Some((row, column)) = next.pop() {
        let is_new = !std::mem::replace(&mut seen[row * columns + column], true);
        if is_new && visit(row, column, &mut next) {
            return true;
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_overlap_if_some_path_belongs_to_both() {
        for (one, two, expected) in [
            ("p/*.txt", "p/x*", true),
            ("p/a_*", "p/b_*", false),
            ("p/*.txt", "p/*.csv", false),
            ("p/[a-c]?", "p/[c-e]*", true),
            ("p/[a-c]", "p/[!a-d]", false),
            ("p/*", "p/.a", false),
            ("p", "p/*/x.txt", true),
            ("r/a", "r/*/x.txt", true),
            ("r/a.bam", "r/*/x.txt", false),
            ("r/a.d", "r/*.d/x.txt", true),
            ("a/b/c.txt", "**/*.txt", true),
            ("a/b/c.bam", "**/*.txt", false),
            ("a/**/x*.o", "**/b/*y.o", true),
            ("d/**", "d/a.txt", true),
            ("d/**", "e/*", false),
        ] {
            let split = [one, two].map(|text| (Glob::split(Path::new(text)), text.contains('.')));
            let [ours, theirs] = split.each_ref().map(|((plain, glob), is_file)| Reach {
                plain,
                glob: glob.as_ref(),
                is_file: *is_file,
            });
            assert_eq!(
                [ours.overlaps(theirs), theirs.overlaps(ours)],
                [expected; 2],
                "{one} {two}"
            );
        }
    }
}
