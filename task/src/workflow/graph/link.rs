//! Joins what is read to the outputs that may match it.

use bytes::Bytes;

use super::{Graph, Read, ReadId, Reader, outputs::Output};
use crate::workflow::{Key, MOST_PATHS, Mistake, Place, mistake::shown};

impl Graph {
    /// Joins the reads from `first_read` on to all outputs, and the older ones to the new outputs.
    pub(super) fn link(&mut self, first_read: usize, first_output: usize) -> Result<(), Mistake> {
        let all: Vec<ReadId> = (0..self.reads.len() as u32).map(ReadId).collect();
        let (old, new) = all.split_at(first_read);
        self.link_reads(old, first_output)?;
        // A list has been joined to the steps before it, and may yet overlap one after.
        let is_joined = |read: &Read| read.is_made && matches!(read.reader, Reader::List { .. });
        let new: Vec<ReadId> =
            new.iter().copied().filter(|id| !is_joined(self.read(*id))).collect();
        self.link_reads(&new, 0)?;
        let is_unmade = |read: &&Read| matches!(read.reader, Reader::Home) && !read.is_made;
        match self.reads[first_read..].iter().find(is_unmade) {
            Some(read) => Err(Mistake::new(
                read.place,
                format!("no step has an output that matches {}", shown(&read.pattern.text())),
            )),
            None => Ok(()),
        }
    }

    pub(super) fn link_reads(
        &mut self,
        ids: &[ReadId],
        first_output: usize,
    ) -> Result<(), Mistake> {
        let patterns: Vec<_> = ids.iter().map(|id| &self.read(*id).pattern).collect();
        let (mut earlier, mut later) = (Vec::new(), vec![None; ids.len()]);
        let room = (MOST_PATHS - self.links) as usize;
        self.outputs.overlapping(&patterns, first_output, |at, place| {
            let output = &self.outputs.all[place];
            if output.step < self.read(ids[at]).step {
                earlier.push((ids[at], place as u32));
            } else if output.index.is_some() {
                later[at].get_or_insert(place as u32);
            }
            earlier.len() <= room
        });
        if earlier.len() > room {
            let problem = format!("inputs and outputs may match in over {MOST_PATHS} ways");
            return Err(Mistake::new(self.read(earlier[room].0).place, problem)
                .hint("name outputs more closely than by their folders"));
        }
        self.links += earlier.len() as u64;
        earlier.sort_unstable();
        for (id, place) in earlier {
            self.join(id, place as usize, first_output > 0)?;
        }
        for (id, place) in ids.iter().zip(later) {
            let read = self.read(*id);
            if let Some(place) = place.filter(|_| !read.is_made && read.is_certain()) {
                return Err(self.too_early(read, &self.outputs.all[place as usize]));
            }
        }
        Ok(())
    }

    /// A read that `is_old` can only gain the makers that it has been waiting for.
    fn join(&mut self, id: ReadId, place: usize, is_old: bool) -> Result<(), Mistake> {
        let (read, output) = (&mut self.reads[id.0 as usize], &mut self.outputs.all[place]);
        let step = &mut self.expansions[output.step as usize];
        if is_old && !read.late_makers.contains(&output.step) {
            let problem = format!(
                "step `{}` has the output {}, which could not be foreseen to match {}",
                self.steps[output.step as usize].name,
                shown(&output.pattern.text()),
                shown(&read.pattern.text()),
            );
            let place = Place::Step(output.step as usize, Key::Out(output.nth as usize));
            return Err(
                Mistake::new(place, problem).hint("give the step's outputs a folder of their own")
            );
        }
        read.is_made = true;
        match &mut read.reader {
            Reader::Tasks(_) | Reader::Outline { .. } => output.is_read = true,
            Reader::Home => output.results.push(id),
            Reader::List { matches, .. } => {
                let is_sure = output.index.is_some()
                    && output.pattern.glob().is_none()
                    && (output.pattern.is_folder || !read.pattern.is_folder);
                if let Some(found) = read.pattern.matched(&output.pattern.plain).filter(|_| is_sure)
                {
                    matches.push(Bytes::copy_from_slice(found));
                    return Ok(());
                }
            }
        }
        match output.task() {
            Some(maker) if read.makers.last() != Some(&maker) => {
                read.makers.push(maker);
                step.feeds[maker.index as usize].push(id);
            }
            None if step.count.is_none() && !read.late_makers.contains(&output.step) => {
                read.late_makers.push(output.step);
                step.awaited_by.push(id);
            }
            _ => {}
        }
        Ok(())
    }

    fn too_early(&self, read: &Read, output: &Output) -> Mistake {
        let (path, made) = (shown(&read.pattern.text()), shown(&output.pattern.text()));
        let [reader, maker] = [read.step, output.step].map(|at| &self.steps[at as usize].name);
        let what = if path == made { "it".into() } else { made };
        if read.step == output.step {
            Mistake::new(
                read.place,
                format!("step `{reader}` reads {path}, and itself makes {what}"),
            )
            .hint("give the output a name or folder that the step does not read")
        } else {
            let problem =
                format!("step `{reader}` reads {path} before step `{maker}` makes {what}");
            Mistake::new(read.place, problem)
                .hint("a step sees only the steps above it; move it down, or rename the output")
        }
    }
}

impl Read {
    pub fn is_certain(&self) -> bool {
        !matches!(self.reader, Reader::Outline { is_certain: false })
    }
}
