//! A command template, cut into fixed text and the holes that values fill.

use bytes::Bytes;

use super::{
    TemplateError, Values, names_task_number,
    placeholder::{self, Part, Placeholder, Syntax},
    quote::Context,
    scan::{self, Edit, Stray, ends_word, is_name_byte},
};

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
    /// The shell will evaluate the value however it is quoted, as in `[[ {} -gt 1 ]]`.
    pub operand: Option<Operand>,
}

/// What a value must be, for a test to evaluate it without running any of it.
#[derive(Clone, Copy, Debug)]
pub enum Operand {
    Number,
    Name,
}

impl Operand {
    fn check(self, text: &[u8]) -> Result<(), TemplateError> {
        match self {
            Self::Number if !placeholder::is_number(text.strip_prefix(b"-").unwrap_or(text)) => {
                Err(TemplateError::NotANumber)
            }
            Self::Name if !text.iter().copied().all(is_name_byte) => Err(TemplateError::NotAName),
            _ => Ok(()),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Script {
    pieces: Vec<Piece>,
    strays: Vec<Stray>,
}

impl Script {
    /// With `append`, a template that has no placeholder gets the item as its last argument.
    pub fn parse(template: &[u8], syntax: &Syntax, append: bool) -> Result<Self, TemplateError> {
        if template.trim_ascii().is_empty() {
            return Err(TemplateError::Empty);
        }
        let mut found = scan::scan(template, syntax)?;
        if append && !found.has_placeholder {
            let end = found.last_argument_end.ok_or(TemplateError::AppendedAsCommand)?;
            let item = Piece::Hole(Hole::new(Placeholder::Item(Part::Whole), Context::Bare));
            let pieces = [Piece::Text(b" ".to_vec()), item];
            found.edits.extend(pieces.map(|piece| Edit { range: end..end, piece }));
        }
        found.edits.sort_by_key(|edit| (edit.range.start, edit.range.end));
        let mut pieces = Vec::new();
        let mut done = 0;
        for Edit { range, piece } in found.edits {
            pieces.extend([Piece::Text(template[done..range.start].to_vec()), piece]);
            done = range.end;
        }
        pieces.push(Piece::Text(template[done..].to_vec()));
        Ok(Self { pieces, strays: found.strays })
    }

    pub fn expand(&self, values: &Values) -> Result<Vec<u8>, TemplateError> {
        self.check(values.values)?;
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

    pub fn check(&self, values: &[Bytes]) -> Result<(), TemplateError> {
        self.holes().try_for_each(|hole| {
            let (selected, part) = hole.placeholder.select(values)?;
            let Some(operand) = hole.operand else { return Ok(()) };
            selected.iter().try_for_each(|value| operand.check(part.of(value)))
        })
    }

    pub fn uses_values(&self) -> bool {
        self.holes().any(|hole| !hole.placeholder.is_counter())
    }

    pub fn uses_task_number(&self) -> bool {
        self.pieces.iter().any(|piece| match piece {
            Piece::Text(text) => names_task_number(text),
            Piece::Hole(hole) => hole.placeholder == Placeholder::Task,
        })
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
        Self { placeholder, context, always_quote: false, by_variable: false, operand: None }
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
