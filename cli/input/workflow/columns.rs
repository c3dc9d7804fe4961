//! The columns that a workflow's steps expect of a table, by which its header is found.

use cluster_proto::pb;
use cluster_task::template::{Stray, Templates};

use crate::input::{header::Wanted, toml_file::Entry};

/// The name in a placeholder such as `{name/.}`, if it is a word.
fn name_in(stray: &Stray) -> Option<&str> {
    let name = stray.inside.trim_end_matches(['.', '/']);
    let is_word = name.starts_with(char::is_alphabetic)
        && name.chars().all(|letter| letter.is_alphanumeric() || "_-".contains(letter));
    is_word.then_some(name)
}

fn lists_of(step: &pb::JobSpec) -> impl Iterator<Item = usize> {
    step.step.iter().flat_map(|options| &options.lists).map(|list| *list as usize)
}

/// What the table `lists[table]` should have, from steps that have been given no names yet.
pub fn wanted_columns(steps: &[pb::JobSpec], lists: &[Entry], table: usize) -> Wanted {
    let is_table = |list: &usize| lists[*list].value.get("table").is_some();
    let mut wanted = Wanted::default();
    for step in steps.iter().filter(|step| lists_of(step).any(|list| list == table)) {
        // A mistake in them is named once the lists are known.
        let Ok(templates) = Templates::parse(step) else { continue };
        let others = lists_of(step).filter(|list| !is_table(list)).map(|list| lists[list].key);
        let others = Vec::from_iter(others.chain(["in", "out"]));
        let is_only_table = lists_of(step).filter(is_table).count() == 1;
        for stray in templates.strays() {
            let Some(name) = name_in(stray).filter(|name| !others.contains(name)) else { continue };
            let is_required = is_only_table && !stray.embedded;
            if is_required { &mut wanted.required } else { &mut wanted.possible }
                .push(Wanted::key(name));
        }
    }
    for names in [&mut wanted.required, &mut wanted.possible] {
        names.sort();
        names.dedup();
    }
    wanted
}
