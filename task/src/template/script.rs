//! A command template, cut into fixed text and the holes that values fill.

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

#[derive(Clone, Debug)]
pub enum Piece {
    Text(Vec<u8>),
    Hole(Hole),
}

#[derive(Clone, Copy, Debug)]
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
    strays: Vec<Stray>,
    fixed_output: Option<Vec<u8>>,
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
        found.edits.sort_by_key(|edit| (edit.range.start, edit.range.end));
        let mut pieces = Vec::new();
        let mut done = 0;
        for Edit { range, piece } in found.edits {
            pieces.extend([Piece::Text(template[done..range.start].to_vec()), piece]);
            done = range.end;
        }
        pieces.push(Piece::Text(template[done..].to_vec()));
        Ok(Self { pieces, strays: found.strays, fixed_output: found.fixed_output })
    }

    pub fn expand(&self, values: &Values) -> Result<Vec<u8>, TemplateError> {
        self.check(values.values, &mut Budget::default())?;
        let mut script = Vec::with_capacity(128);
        let mut variables = Variables::default();
        for piece in &self.pieces {
            match piece {
                Piece::Text(text) => script.extend_from_slice(text),
                Piece::Hole(hole) => hole.fill(values, &mut script, &mut variables)?,
            }
        }
        script.splice(..0, variables.assignments);
        Ok(script)
    }

    pub fn check(&self, values: &[Bytes], budget: &mut Budget) -> Result<(), TemplateError> {
        self.pieces.iter().try_for_each(|piece| match piece {
            Piece::Text(text) => budget.spend(text.len()),
            Piece::Hole(hole) => hole.check(values, budget),
        })
    }

    /// Call it only for values that have been checked, which bounds its time.
    pub fn reinterprets(&self, values: &[Bytes]) -> bool {
        self.holes().any(|hole| {
            hole.placeholder.select(values).is_ok_and(|(selected, part)| {
                selected.iter().any(|value| hole.rule.is_reinterpreted(part.of(value)))
            })
        })
    }

    pub fn placeholders(&self) -> impl Iterator<Item = Placeholder> {
        self.holes().map(|hole| hole.placeholder)
    }

    pub fn names_task_number(&self) -> bool {
        let names = |piece: &Piece| matches!(piece, Piece::Text(text) if names_task_number(text));
        self.pieces.iter().any(names)
    }

    pub fn joins_item_to_text(&self) -> bool {
        let is_item = |hole: &Hole| matches!(hole.placeholder, Placeholder::Item(_));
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

    /// Counts whole values even where a part is taken, since finding the part reads them.
    fn check(&self, values: &[Bytes], budget: &mut Budget) -> Result<(), TemplateError> {
        let (selected, part) = self.placeholder.select(values)?;
        if self.one_value && selected.len() > 1 {
            return Err(TemplateError::SeveralValues(selected.len()));
        }
        let around = if self.by_variable { VARIABLE_BYTES } else { QUOTING_BYTES };
        let may_be_option =
            self.rule == Rule::AfterOption && values.iter().any(|value| rule::may_be_option(value));
        if self.rule == Rule::AfterOption {
            budget.spend(values.iter().map(|value| value.len() + 1).sum())?;
        }
        selected.iter().try_for_each(|value| {
            // A quote is written as four bytes.
            let quotes = memchr::memchr_iter(b'\'', value).count();
            budget.spend(value.len() + 3 * quotes + around)?;
            self.rule.check(part.of(value), may_be_option)
        })
    }

    fn fill(
        self,
        values: &Values,
        script: &mut Vec<u8>,
        variables: &mut Variables,
    ) -> Result<(), TemplateError> {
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
