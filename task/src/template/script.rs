//! A command template, cut into fixed text and the holes that values fill.

use std::{borrow::Cow, ops::Range};

use bytes::Bytes;

use super::{
    Budget, TemplateError, Values, names_task_number,
    placeholder::{Placeholder, Syntax},
    quote::Context,
    respell,
    rule::{self, Rule},
    scan::{self, Edit, ends_word},
    stray::Stray,
};

/// The most that surrounds a value in a script: quotes and a space, or a variable's two mentions.
const QUOTING_BYTES: usize = 6;
const VARIABLE_BYTES: usize = 48;
/// The most that a number, or a mention of the node, comes to.
const COUNTER_BYTES: usize = 24;
const NODE_VARIABLE: &str = "CLUSTER_NODE";

#[derive(Clone, Debug)]
pub enum Piece {
    Text(Vec<u8>),
    Hole(Hole),
}

#[derive(Clone, Debug)]
pub struct Hole {
    pub placeholder: Placeholder,
    pub context: Context,
    /// Even letters and digits could join their neighbours into syntax, as in `$x{}` or `{}>f`.
    pub always_quote: bool,
    /// No quoting is safe here in every shell, so the script first puts the value in a variable.
    pub by_variable: bool,
    pub rule: Rule,
    /// A second value would be a word of its own, and play another part, as in `x={}` or `>{}`.
    pub one_value: bool,
    /// How many command substitutions it is in.
    pub substitutions: usize,
    /// The innermost of those prints it, as `$(basename {})` does.
    pub is_printed: bool,
}

#[derive(Clone, Debug)]
pub struct Script {
    pieces: Vec<Piece>,
    /// The runs of pieces that are written once for each of the item's values, in order.
    repeated: Vec<Range<usize>>,
    strays: Vec<Stray>,
    fixed_output: Option<Vec<u8>>,
}

enum Step<'a> {
    Text(&'a [u8]),
    /// With the values that it sees.
    Hole(&'a Hole, &'a [Bytes]),
}

impl Script {
    /// With `append`, a template that has no placeholder gets the item as its last argument.
    pub fn parse(template: &[u8], syntax: &Syntax, append: bool) -> Result<Self, TemplateError> {
        if template.trim_ascii().is_empty() {
            return Err(TemplateError::Empty);
        }
        let mut template = respell::template(template, syntax)?;
        let mut found = scan::scan(&template, syntax)?;
        if append && !found.has_placeholder {
            let end = found.last_argument_end.ok_or(TemplateError::AppendedAsCommand)?;
            // The item is then subject to the rules of its place, like any other.
            template = [&template[..end], b" ", syntax.item(), &template[end..]].concat().into();
            found = scan::scan(&template, syntax)?;
        }
        // An empty edit cuts the text, and sorts before any other that starts there.
        let cuts = found.repeated.iter().flat_map(|range| [range.start, range.end]);
        found.edits.extend(cuts.map(|at| Edit { range: at..at, piece: Piece::Text(Vec::new()) }));
        found.edits.sort_by_key(|edit| (edit.range.start, edit.range.end));
        let (mut pieces, mut cuts) = (Vec::new(), Vec::new());
        let mut done = 0;
        for Edit { range, piece } in found.edits {
            pieces.push(Piece::Text(template[done..range.start].to_vec()));
            if range.is_empty() {
                cuts.push(pieces.len())
            } else {
                pieces.push(piece)
            }
            done = range.end;
        }
        pieces.push(Piece::Text(template[done..].to_vec()));
        let repeated: Vec<_> = cuts.as_chunks().0.iter().map(|&[start, end]| start..end).collect();
        for at in repeated.iter().cloned().flatten() {
            // For a second shell, a later copy may well start in other quotes than the first.
            if let Piece::Hole(Hole {
                rule: Rule::Script(quotes) | Rule::Callback(quotes), ..
            }) = &mut pieces[at]
            {
                *quotes = Context::Bare;
            }
        }
        Ok(Self { pieces, repeated, strays: found.strays, fixed_output: found.fixed_output })
    }

    pub fn expand(&self, values: &Values) -> Result<Vec<u8>, TemplateError> {
        self.check(values.values, &mut Budget::default())?;
        let mut script = Vec::with_capacity(128);
        let mut variables = Variables::default();
        self.walk(values.values, |step| match step {
            Step::Text(text) => {
                script.extend_from_slice(text);
                Ok(())
            }
            Step::Hole(hole, seen) => {
                hole.fill(&Values { values: seen, ..*values }, &mut script, &mut variables)
            }
        })?;
        script.splice(..0, variables.assignments);
        Ok(script)
    }

    pub fn check(&self, values: &[Bytes], budget: &mut Budget) -> Result<(), TemplateError> {
        self.walk(values, |step| match step {
            Step::Text(text) => budget.spend(text.len()),
            Step::Hole(hole, seen) => hole.measure(seen, budget),
        })?;
        let texts = || self.holes().flat_map(|hole| hole.texts(values));
        let may_be_option = self.holes().any(|hole| hole.rule == Rule::AfterOption)
            && (values.iter().any(|value| rule::may_be_option(value))
                || texts().any(|text| rule::starts_option(&text)));
        self.holes().filter(|hole| hole.rule != Rule::Text).try_for_each(|hole| {
            hole.texts(values).try_for_each(|text| hole.rule.check(&text, may_be_option))
        })
    }

    /// Visits what the script is made of for these values, in order.
    fn walk(
        &self,
        values: &[Bytes],
        mut visit: impl FnMut(Step) -> Result<(), TemplateError>,
    ) -> Result<(), TemplateError> {
        let mut run = |range: Range<usize>, copy: Option<usize>| {
            if copy.is_some_and(|nth| nth > 0) {
                visit(Step::Text(b" "))?;
            }
            self.pieces[range].iter().try_for_each(|piece| {
                visit(match piece {
                    Piece::Text(text) => Step::Text(text),
                    Piece::Hole(hole) => Step::Hole(hole, hole.placeholder.in_copy(values, copy)),
                })
            })
        };
        let mut done = 0;
        for range in &self.repeated {
            run(done..range.start, None)?;
            (0..values.len()).try_for_each(|nth| run(range.clone(), Some(nth)))?;
            done = range.end;
        }
        run(done..self.pieces.len(), None)
    }

    /// Call it only for values that have been checked, which bounds its time.
    pub fn reinterprets(&self, values: &[Bytes]) -> bool {
        let mut ruled = self.holes().filter(|hole| hole.rule != Rule::Text);
        ruled.any(|hole| hole.texts(values).any(|text| hole.rule.is_reinterpreted(&text)))
    }

    pub fn placeholders(&self) -> impl Iterator<Item = &Placeholder> {
        self.holes().map(|hole| &hole.placeholder)
    }

    pub fn names_task_number(&self) -> bool {
        let names = |piece: &Piece| matches!(piece, Piece::Text(text) if names_task_number(text));
        self.pieces.iter().any(names)
    }

    pub fn joins_item_to_text(&self) -> bool {
        let is_item = |hole: &Hole| hole.placeholder.is_item();
        let is_empty = |piece: &Piece| matches!(piece, Piece::Text(text) if text.is_empty());
        let pieces: Vec<&Piece> = self.pieces.iter().filter(|piece| !is_empty(piece)).collect();
        pieces.windows(2).any(|pair| match pair {
            [Piece::Hole(left), Piece::Hole(right)] => is_item(left) || is_item(right),
            [Piece::Hole(hole), Piece::Text(text)] => is_item(hole) && !ends_word(text[0]),
            [Piece::Text(text), Piece::Hole(hole)] => {
                is_item(hole) && !ends_word(text[text.len() - 1])
            }
            _ => false,
        })
    }

    pub fn fixed_output(&self) -> Option<&[u8]> {
        self.fixed_output.as_deref()
    }

    pub fn strays(&self) -> &[Stray] {
        &self.strays
    }

    fn holes(&self) -> impl Iterator<Item = &Hole> {
        self.pieces.iter().filter_map(|piece| match piece {
            Piece::Hole(hole) => Some(hole),
            Piece::Text(_) => None,
        })
    }
}

impl Hole {
    pub fn new(placeholder: Placeholder, context: Context) -> Self {
        Self {
            placeholder,
            context,
            always_quote: false,
            by_variable: false,
            rule: Rule::Text,
            one_value: false,
            substitutions: 0,
            is_printed: false,
        }
    }

    /// What it takes from the item.
    fn texts<'a>(&self, values: &'a [Bytes]) -> impl Iterator<Item = Cow<'a, [u8]>> {
        let selected = self.placeholder.select(values).into_iter();
        selected.flat_map(|(selected, part)| selected.iter().map(|value| part.of(value)))
    }

    /// Counts whole values even where a part is taken, since finding the part reads them.
    fn measure(&self, values: &[Bytes], budget: &mut Budget) -> Result<(), TemplateError> {
        let (selected, part) = self.placeholder.select(values)?;
        if self.one_value && selected.len() > 1 {
            return Err(TemplateError::SeveralValues(selected.len()));
        }
        let around = if self.by_variable { VARIABLE_BYTES } else { QUOTING_BYTES };
        if self.placeholder.part().is_none() {
            return budget.spend(COUNTER_BYTES);
        }
        selected.iter().try_for_each(|value| {
            let text = if part.is_rewritten() { part.of(value) } else { Cow::Borrowed(&value[..]) };
            // A quote is written as four bytes.
            let quotes = memchr::memchr_iter(b'\'', &text).count();
            budget.spend(value.len().max(text.len()) + 3 * quotes + around)
        })
    }

    fn fill(
        &self,
        values: &Values,
        script: &mut Vec<u8>,
        variables: &mut Variables,
    ) -> Result<(), TemplateError> {
        if let Placeholder::Node = self.placeholder {
            self.context.write_variable(NODE_VARIABLE, script);
        }
        for (index, text) in self.placeholder.texts(values)?.enumerate() {
            if index > 0 {
                script.push(b' ');
            }
            if self.by_variable {
                self.context.write_variable(&variables.assign(&text), script);
            } else {
                self.context.write_value(&text, self.always_quote, script);
            }
        }
        Ok(())
    }
}

#[derive(Default)]
struct Variables {
    count: usize,
    /// They share the script's first line, so that the shell's messages count lines rightly.
    assignments: Vec<u8>,
}

impl Variables {
    fn assign(&mut self, value: &[u8]) -> String {
        self.count += 1;
        let name = format!("_cluster_{}", self.count);
        self.assignments.extend(format!("{name}=").bytes());
        Context::Bare.write_value(value, false, &mut self.assignments);
        self.assignments.extend_from_slice(b"; ");
        name
    }
}
