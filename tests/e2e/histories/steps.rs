//! What a user does in the course of a history.

use std::time::Duration;

use fastrand::Rng;

use super::{
    one_in, pick,
    recipe::{ITEMS, Item, Output, Recipe, Source},
};
use crate::harness::Signal;

#[derive(Clone, Copy, Debug)]
pub enum Step {
    Change(Change),
    /// `back` counts jobs from the newest.
    Run {
        command: Command,
        back: usize,
        interruption: Option<Interruption>,
    },
    Cancel,
    AwaitEnd,
}

#[derive(Clone, Copy, Debug)]
pub enum Change {
    /// There are few versions, so some edits undo others.
    EditInput {
        item: Item,
        version: u8,
        keep_mtime: bool,
    },
    DeleteInput(Item),
    EditShared {
        version: u8,
    },
    /// Each of these takes the nth file among those delivered.
    EditOutput {
        nth: usize,
        keep_mtime: bool,
    },
    DeleteOutput {
        nth: usize,
    },
    /// Puts a folder where the item's output file belongs.
    Obstruct(Item),
    SetWord(u8),
    AddOrRemove(Item),
    RotateItems,
    Fail(Item),
    FailOnce(Item),
    /// Ends failures and obstructions, and brings back deleted inputs.
    Mend,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Command {
    Submit { resume: bool, detach: bool },
    Wait,
    Retry,
    Fetch,
    FetchElsewhere,
    FetchToImpossibleFolder,
}

#[derive(Clone, Copy, Debug)]
pub struct Interruption {
    pub moment: Moment,
    pub delay: Duration,
    pub action: Action,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Moment {
    Start,
    /// This item's task is running, and is held there.
    Held(Item),
    /// Delivery follows printing closely.
    FirstOutput,
}

#[derive(Clone, Copy, Debug)]
pub enum Action {
    Signal(Signal),
    Cancel,
    CancelTask(usize),
    /// Another command on the same job, at the same time.
    Beside(Command),
}

pub fn draw(recipe: &Recipe, random: &mut Rng) -> Vec<Step> {
    let mut steps = Vec::new();
    if one_in(random, 3) {
        steps.push(Step::Change(Change::Fail(pick(random, &ITEMS))));
    }
    let first = Command::Submit { resume: false, detach: one_in(random, 4) };
    steps.push(run(first, recipe, random));
    for _ in 0..random.usize(1..=4) {
        steps.extend(one_in(random, 6).then_some(Step::Cancel));
        steps.extend(one_in(random, 3).then_some(Step::AwaitEnd));
        steps.extend(draw_changes(recipe, random));
        steps.extend(one_in(random, 3).then_some(Step::Change(Change::Mend)));
        steps.push(run(draw_command(recipe, random), recipe, random));
    }
    if !matches!(recipe.output, Output::Nothing | Output::InPlace) && one_in(random, 4) {
        steps.extend(draw_undone_edit(recipe, random));
    }
    steps.extend(draw_changes(recipe, random));
    steps
}

/// A job with an edit is left uncollected, the edit is undone, and a newer job finds all done.
fn draw_undone_edit(recipe: &Recipe, random: &mut Rng) -> [Step; 8] {
    let calm = |command, back| Step::Run { command, back, interruption: None };
    [
        Step::Change(Change::SetWord(0)),
        calm(Command::Submit { resume: random.bool(), detach: false }, 0),
        Step::Change(Change::SetWord(1)),
        calm(Command::Submit { resume: random.bool(), detach: true }, 0),
        Step::AwaitEnd,
        Step::Change(Change::SetWord(0)),
        calm(Command::Submit { resume: true, detach: one_in(random, 3) }, 1),
        calm(draw_collector(recipe, random), 1),
    ]
}

fn draw_changes(recipe: &Recipe, random: &mut Rng) -> Vec<Step> {
    (0..random.usize(0..=2)).map(|_| Step::Change(draw_change(recipe, random))).collect()
}

fn draw_change(recipe: &Recipe, random: &mut Rng) -> Change {
    use Change::*;
    let (item, version) = (pick(random, &ITEMS), random.u8(..3));
    let (nth, keep_mtime) = (random.usize(..60), random.bool());
    let mut choices = vec![AddOrRemove(item), RotateItems, Fail(item), FailOnce(item)];
    if !recipe.input_paths(item).is_empty() {
        choices.extend([EditInput { item, version, keep_mtime }; 3]);
        choices.push(DeleteInput(item));
    }
    // Other work on a file that was changed in place has no one right result.
    if recipe.output != Output::InPlace {
        choices.push(SetWord(version));
        choices.extend(recipe.shared.then_some(EditShared { version }));
    }
    if !matches!(recipe.output, Output::Nothing | Output::InPlace) {
        choices.extend([EditOutput { nth, keep_mtime }, DeleteOutput { nth }].repeat(2));
    }
    if recipe.output == Output::File && recipe.source != Source::Blocks {
        choices.push(Obstruct(item));
    }
    pick(random, &choices)
}

fn draw_command(recipe: &Recipe, random: &mut Rng) -> Command {
    let detach = one_in(random, 4);
    let resume = recipe.output == Output::InPlace || !one_in(random, 4);
    let submit = Command::Submit { resume, detach };
    let collect = draw_collector(recipe, random);
    pick(random, &[submit, submit, Command::Retry, collect, collect])
}

fn draw_collector(recipe: &Recipe, random: &mut Rng) -> Command {
    use Command::*;
    if recipe.output == Output::Nothing || recipe.source == Source::Blocks {
        return Wait;
    }
    pick(random, &[Wait, Wait, Wait, Fetch, Fetch, FetchElsewhere, FetchToImpossibleFolder])
}

fn run(command: Command, recipe: &Recipe, random: &mut Rng) -> Step {
    let back = usize::from(one_in(random, 3));
    let interruption = random.bool().then(|| draw_interruption(recipe, random));
    Step::Run { command, back, interruption }
}

fn draw_interruption(recipe: &Recipe, random: &mut Rng) -> Interruption {
    let held = Moment::Held(pick(random, &ITEMS));
    let moment = pick(random, &[held, held, held, Moment::Start, Moment::FirstOutput]);
    let most = if moment == Moment::FirstOutput { 5_000 } else { 50_000 };
    let kill = Action::Signal(Signal::KILL);
    let other = Action::Signal(pick(random, &[Signal::INT, Signal::TERM, Signal::HUP]));
    let one = Action::CancelTask(random.usize(1..=3));
    let beside = Action::Beside(draw_collector(recipe, random));
    let action =
        pick(random, &[kill, kill, kill, other, other, Action::Cancel, one, beside, beside]);
    Interruption { moment, delay: Duration::from_micros(random.u64(..most)), action }
}
