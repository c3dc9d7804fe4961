//! Makes up lines whose result under bash is certain, each with a folder of its own.

use fastrand::Rng;

/// Scripts for the lines to run, beside the usual programs. Only `drain` reads its input.
pub const SCRIPTS: [(&str, &str); 8] = [
    ("end", "#!/bin/sh\ncase $1 in [0-9]*) exit $1;; esac; ulimit -c 0; kill -$1 $$"),
    ("drain", "#!/bin/sh\ncat >/dev/null; exec end $1"),
    ("both", "#!/bin/sh\necho out; echo err >&2"),
    ("name", "#!/bin/sh\necho $0"),
    ("group", "#!/bin/sh\ntrap '' $1; kill -$1 0"),
    ("leader", "#!/bin/sh\nread a b c d group e </proc/$$/stat; echo $((group == $$))"),
    ("bare", "echo no interpreter; exit 4"),
    ("broken", "#!/nowhere"),
];

#[rustfmt::skip]
const WORDS: &[&str] = &[
    "a", "'b  c'", "\"d'e\"", "f\\ g", "''", "2", "x=y", "'>'", "\\;", "\"&&\"", "-", "'é'", "%1",
];
const ENDINGS: &[&str] = &["0", "0", "1", "3", "KILL", "TERM", "INT", "PIPE", "USR1", "SEGV"];
const ASSIGNMENTS: &[&str] = &["A=1", "A='x y'", "B=", "LC_ALL=C", "HOME=/a=b", "CLUSTER_NODE=n"];
const RARE_ASSIGNMENTS: &[&str] = &["UID=1", "SHLVL=7", "A+=1", "_=x", "A=~"];
/// They need no input, and print something.
#[rustfmt::skip]
const SOURCES: &[&str] = &[
    "cat @/in", "both", "printenv SHLVL _ A B HOME LC_ALL", "seq 3", "leader", "ls /proc/self/fd",
];
/// They read all of their input.
const FILTERS: &[&str] = &["cat", "wc -l", "tr a-z A-Z", "sort -r"];
#[rustfmt::skip]
const WHOLE_PIPELINES: &[&str] = &[
    "tool#", "tool#", "tool# | cat", "ln -s ../bin/name early/tool#", "rm -f late/tool#",
    "mkdir -p @/sub", "rm -f @/a", "cat @/a", "cat", "yes | head -n 1", "setsid end 3 >@/a",
    "cat @/in >@/fifo | cat <@/fifo", "env | grep -v -e '^CLUSTER_' -e '^PWD=' | sort",
    "grep flags /proc/self/fdinfo/0 /proc/self/fdinfo/2 <@/in 2>>@/b",
    "head -n 1 </proc/self/status",
];
#[rustfmt::skip]
const TROUBLE: &[&str] = &[
    "missing", "@/in", "@", "./missing", "bare", "broken", "echo builtin", "group TERM",
    "group USR1", "seq 0 | bare", "seq 0 | broken", "seq 0 | missing", "seq 0 | @/in",
];
const BAD_REDIRECTIONS: &[&str] =
    &["<@/missing", ">@/sub/c", ">@", "2>''", ">@/link", ">/dev/full", ">&3", "2>@/in/x"];

pub struct Generator {
    pub random: Rng,
}

impl Generator {
    /// `folder` has the files `in`, `link` and `fifo`, and `number` is this line's alone.
    pub fn line(&mut self, folder: &str, number: usize) -> String {
        let mut line = self.pipeline();
        for _ in 0..self.random.usize(..4) {
            line += self.pick(&["; ", ";", " && ", "&&", " || ", "||"]);
            line += &self.pipeline();
        }
        line += self.pick(&["", "", "", "", ";", " ", " ; "]);
        line.replace('#', &number.to_string()).replace('@', folder)
    }

    fn pick(&mut self, choices: &[&'static str]) -> &'static str {
        choices[self.random.usize(..choices.len())]
    }

    fn one_in(&mut self, count: u32) -> bool {
        self.random.u32(..count) == 0
    }

    /// No command of a pipeline races another, for a file or to a closed pipe.
    fn pipeline(&mut self) -> String {
        let bar = self.pick(&[" | ", "|"]);
        let (first, last) = (self.pick(ENDINGS), self.pick(ENDINGS));
        match self.random.u8(..20) {
            0..5 => {
                let source = self.source();
                self.command(&source, true)
            }
            5..8 => self.command(&format!("end {first}"), true),
            8..11 => {
                let (source, filter) = (self.source(), self.pick(FILTERS));
                let merged = self.pick(&["", " 2>&1", " 2>@/e"]);
                let source = self.command(&source, false) + merged;
                let sink = self.pick(&["", " >@/b", " | wc -c", " >>@/a"]);
                [source, self.command(filter, false) + sink].join(bar)
            }
            11..13 => {
                let middle = self.pick(&["cat", "drain 3", "drain KILL"]);
                [&format!("end {first} <@/in"), middle, &format!("drain {last}")].join(bar)
            }
            13..19 => self.pick(WHOLE_PIPELINES).to_owned(),
            _ => format!("{}{}", self.pick(TROUBLE), self.pick(&["", " >@/a", " 2>@/b"])),
        }
    }

    fn source(&mut self) -> String {
        match self.one_in(3) {
            true => format!("env printf '<%s>\\n' {} {}", self.pick(WORDS), self.pick(WORDS)),
            false => self.pick(SOURCES).to_owned(),
        }
    }

    fn command(&mut self, words: &str, redirects: bool) -> String {
        let mut parts = Vec::new();
        while self.one_in(3) {
            let choices = if self.one_in(20) { RARE_ASSIGNMENTS } else { ASSIGNMENTS };
            parts.push(self.pick(choices));
        }
        parts.push(words);
        while redirects && self.random.bool() {
            #[rustfmt::skip]
            let good = &[
                ">@/a", "> @/b", ">>@/a", "1> '@/c d'", "2>@/b", "2>> @/a", "&>@/a", "&>>@/b",
                "2>&1", ">&2", "1>&2", "<@/in", "0< @/in", ">/dev/null", "</dev/null",
            ];
            let choices = if self.one_in(10) { BAD_REDIRECTIONS } else { good };
            parts.insert(self.random.usize(..=parts.len()), self.pick(choices));
        }
        parts.join(self.pick(&[" ", "  ", "\t"]))
    }
}
