//! The kind of job that a history submits: its commands, its files and its options.

use fastrand::Rng;

use super::{one_in, pick};

pub type Item = &'static str;

pub const ITEMS: [Item; 5] = ["a", "b", "c c", "dé", "e"];

/// Past this size, files and output travel as blobs.
const LARGE_BYTES: usize = 17_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    /// A command on each line.
    Lines,
    Arguments,
    /// An item on each line.
    List,
    /// `--pipe`, with a block for each item.
    Blocks,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Input {
    Nothing,
    File,
    Folder,
    /// The files of a folder.
    Glob,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Output {
    Nothing,
    File,
    Folder,
    /// One folder that all tasks name.
    CommonFolder,
    Glob,
    InPlace,
}

#[derive(Debug)]
pub struct Recipe {
    pub source: Source,
    /// Standard input is a pipe, which stays open for a while.
    pub streamed: bool,
    pub input: Input,
    /// Beside the inputs lies a file that must not travel.
    pub excludes: bool,
    /// One input is a link that leads out of its folder.
    pub linked: bool,
    /// Each row has a second cell, which is empty and an input.
    pub empty_cell: bool,
    pub log: bool,
    pub shared: bool,
    pub output: Output,
    pub prints: bool,
    two_stages: bool,
    /// The result depends on the task's position.
    numbered: bool,
    large: bool,
    pub keep_order: bool,
    live: bool,
    options: &'static [&'static str],
    /// Each agent's slots, or none for the local cluster.
    pub nodes: &'static [u32],
}

impl Recipe {
    pub fn draw(random: &mut Rng) -> Self {
        use {Output::*, Source::*};
        let source = pick(random, &[Lines, Blocks, Blocks, List, List, List, Arguments, Arguments]);
        let output = match source {
            Lines => Nothing,
            Blocks => pick(random, &[Nothing, Nothing, File, Glob]),
            _ => pick(random, &[Nothing, File, File, Folder, CommonFolder, Glob, InPlace, InPlace]),
        };
        let input = match (source, output) {
            (Lines | Blocks, _) => Input::Nothing,
            (_, InPlace) => pick(random, &[Input::File, Input::File, Input::Folder, Input::Glob]),
            _ => pick(random, &[Input::Nothing, Input::File, Input::Folder, Input::Glob]),
        };
        let has_folder = matches!(input, Input::Folder | Input::Glob);
        let keep_order = random.bool();
        // Live lines would mix without `-k`, and with `--retries` those of a failed attempt show.
        let live = keep_order && one_in(random, 4);
        let options = [&[], &[], &["-j1"][..], &["--halt=now,fail=1"], &["--retries=1"]];
        Self {
            source,
            streamed: source != Arguments && one_in(random, 4),
            input,
            excludes: has_folder && random.bool(),
            linked: has_folder && output != InPlace && random.bool(),
            empty_cell: source == List && one_in(random, 4),
            log: source != Lines && one_in(random, 3),
            shared: source != Lines && one_in(random, 4),
            output,
            prints: output == Nothing || !one_in(random, 3),
            two_stages: source != Lines && one_in(random, 3),
            numbered: output != InPlace && one_in(random, 4),
            large: one_in(random, 3),
            keep_order,
            live,
            options: pick(random, &options[..if live { 4 } else { 5 }]),
            nodes: if one_in(random, 6) { pick(random, &[&[2][..], &[1, 1]]) } else { &[] },
        }
    }

    /// Two lines, of which the first is the item. All versions have one size.
    pub fn contents(&self, item: &str, version: u8) -> String {
        let padding = if self.large { LARGE_BYTES } else { 0 };
        format!("{item}\nversion {version}{}\n", ".".repeat(padding))
    }

    /// The files that hold an item's input or block.
    pub fn input_paths(&self, item: Item) -> Vec<String> {
        match self.input {
            Input::Folder | Input::Glob => vec![format!("in/{item}/one"), format!("in/{item}/two")],
            Input::Nothing if self.source != Source::Blocks => Vec::new(),
            _ => vec![format!("in/{item}")],
        }
    }

    /// The options of `submit` that say what the work is.
    pub fn arguments(&self) -> Vec<String> {
        let name = self.output_name();
        let mut words: Vec<String> = self.options.iter().map(|&word| word.into()).collect();
        let mut add = |wanted: bool, word: &str| words.extend(wanted.then(|| word.to_owned()));
        add(self.source == Source::Blocks, "--pipe");
        add(self.source == Source::Blocks, "-n2");
        add(matches!(self.input, Input::File | Input::Folder), "--in=in/{}");
        add(self.input == Input::Glob, "--in=in/{}/[ot]*");
        add(self.excludes, "--exclude=*.tmp");
        add(self.linked, "--follow-links");
        add(self.empty_cell, "--colsep=,");
        add(self.empty_cell, "--in={2}");
        add(self.log, &format!("--log=logs/{name}"));
        add(self.shared, "--shared=shared");
        add(self.output == Output::File, &format!("--out=out/{name}.txt"));
        add(self.output == Output::Folder, &format!("--out=out/{name}/"));
        add(self.output == Output::CommonFolder, "--out=out/");
        add(self.output == Output::Glob, &format!("--out=out/{name}.*"));
        add(self.output == Output::InPlace, "--out=in/{}");
        add(self.output == Output::InPlace, "--in-place");
        if self.source != Source::Lines {
            words.extend(self.templates().into_iter().flat_map(|stage| ["-c".into(), stage]));
        }
        if self.empty_cell {
            words.iter_mut().for_each(|word| *word = word.replace("{}", "{1}"));
        }
        words
    }

    /// The options of a command that prints.
    pub fn printing(&self) -> &'static str {
        match (self.keep_order, self.live) {
            (false, _) => "",
            (true, false) => " -k",
            (true, true) => " -k --line-buffer",
        }
    }

    /// One task's stages, as a person would type them.
    pub fn commands(&self, item: Item, number: usize) -> Vec<String> {
        let (item, number) = (format!("'{item}'"), number.to_string());
        self.templates()
            .iter()
            .map(|text| text.replace("{#}", &number).replace("{}", &item))
            .collect()
    }

    fn output_name(&self) -> &str {
        if self.source == Source::Blocks { "{#}" } else { "{}" }
    }

    /// A task gathers all that it can see into `$data`, and makes every result from that.
    fn templates(&self) -> Vec<String> {
        let item = if self.source == Source::Blocks { "read -r item" } else { "item={}" };
        let number = match (self.numbered, self.source) {
            (false, _) => "",
            (true, Source::Lines) => " $CLUSTER_TASK",
            (true, _) => " {#}",
        };
        let reads = match self.input {
            Input::File => "cat in/{}".to_owned(),
            Input::Folder | Input::Glob => "cat in/{}/*".to_owned(),
            Input::Nothing if self.source == Source::Blocks => "cat".to_owned(),
            Input::Nothing => format!("printf %{}s", if self.large { LARGE_BYTES } else { 1 }),
        };
        let shared = if self.shared { "; cat shared" } else { "" };
        let gather = format!(
            r#"{item}; data=$(echo "$item"; echo $WORD{number}; {reads}{shared}; echo "end $item")"#
        );
        let name = self.output_name();
        let writes = match (self.output, self.input) {
            (Output::Nothing, _) => ":".to_owned(),
            (Output::File | Output::CommonFolder, _) => format!(r#"echo "$data" >out/{name}.txt"#),
            (Output::Folder, _) => format!(
                r#"mkdir out/{name}/sub; echo "$data" >out/{name}/one; echo "2 $data" >out/{name}/sub/two"#
            ),
            (Output::Glob, _) => {
                format!(r#"echo "$data" >out/{name}.main; echo "2 $data" >out/{name}.$WORD"#)
            }
            (Output::InPlace, Input::Folder | Input::Glob) => {
                r#"for file in in/{}/*; do echo "pass $WORD" >>"$file"; done"#.to_owned()
            }
            (Output::InPlace, _) => r#"echo "pass $WORD" >>in/{}"#.to_owned(),
        };
        let prints = if self.prints { r#"; echo "$data""# } else { "" };
        let log =
            if self.log { format!(r#"; echo "log $data" >logs/{name}"#) } else { String::new() };
        // A task that is held or made to fail has written its files by then.
        let finish = format!(r#"{writes}{log}; . "$STEERING"{prints}"#);
        if !self.two_stages {
            return vec![format!("{gather}; {finish}")];
        }
        let between = r#""$CLUSTER_SCRATCH/between""#;
        vec![
            format!(r#"{gather}; echo "$data" >{between}"#),
            format!("read -r item <{between}; data=$(<{between}); {finish}"),
        ]
    }
}
