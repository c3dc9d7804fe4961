//! Draws templates from bash's grammar, fills them with items that try to run, and asks bash
//! whether any did. `SEEDS=N` draws more.

use std::{env, fs, process};

use fastrand::Rng;

use super::*;

/// In these, `Λ` is a list, `Γ` a command, `Ω` a word with a placeholder, `Π` what may come
/// before a command's name, and `Δ` what may come between its arguments. The commands that are
/// meant to run their argument, such as `eval` and `source`, are left out.
#[rustfmt::skip]
const LISTS: &[&str] = &[
    "Γ", "Γ", "Γ", "Γ; Λ", "Γ\nΛ", "Γ && Λ", "Γ || Λ", "Γ | Γ", "( Λ )", "{ Λ; }", "! Γ", "Γ &",
    "time Γ", "time -p Γ", "if Γ; then Λ; else Λ; fi", "if [[ a ]] then Λ; fi",
    "if { :; } then Λ; fi", "until Γ; :; do :; done", "for x in Ω; do Λ; done",
    "set 1; for x do Λ; done", "for ((i = 0; i < 1; i++)) do Λ; done", "case Ω in *) Λ;; esac",
    "case a in (a) Λ;; esac", "case a in b) :;; Ω|a) Λ;; esac", "f() { Λ; }; f",
    "function f { Λ; }; f", ": $( Λ )", ": \"$( Λ )\"", "cat <( Λ )", ": <<E\n$( Λ )\nE\n:",
    "coproc { Λ; }; wait", "coproc n { Λ; }; wait", ": ${u:-$( Λ )}",
];

#[rustfmt::skip]
const COMMANDS: &[&str] = &[
    "Π: ΔΩ", "Πecho ΔΩ Ω", "Πcd Ω", "Πlet ΔΩ", "Πlet Δx=Ω", "Πlet 'x = 1' ΔΩ+1", "Πdeclare ΔΩ",
    "Πdeclare Δx=Ω", "Πdeclare Δa=Ω", "Πdeclare -i Δx=Ω", "Πtypeset -a x=Ω", "Πdeclare -A h=Ω",
    "Πdeclare -a x=\"(\"Ω\")\"", "Πdeclare a=\"(\"Ω\")\"", "declare -ai x=(Ω)", "Πdeclare Ω x=Ω",
    "declare y=(1) Ω", "Πdeclare a[Ω]=1", "Πdeclare -n r=Ω; : $r", "Πlocal Ω", "Πlocal -i x=Ω",
    "Πexport Ω", "Πexport a=Ω", "Πreadonly -a x=Ω", "Πreadonly a=Ω", "Πprintf ΔΩ Ω",
    "Πprintf -v ΔΩ %s Ω", "Πprintf -vΩ x", "Πprintf -Ω Ω x", "Πprintf %d Ω", "Πprintf -v x Ω Ω",
    "Πread ΔΩ <<<1", "Πread -a Ω <<<1", "Πread x <<<Ω", "Πmapfile Ω <<<1",
    "Πmapfile -c1 -C ': 'Ω <<<1", "Πunset ΔΩ", "Πunset a[Ω]", "Πgetopts a Ω -a", "Πshift Ω",
    ": & wait -n -p Ω", "Πcompgen -W Ω", "Πtest ΔΩ Ω", "Πtest -v ΔΩ", "Πtest '-v' Ω", "Π[ Ω ]",
    "Π[ Ω -gt 1 ]", "Π[ -Ω Ω ]", "Π[ ! -v a[Ω] ]", "Π[ -n Ω ]", "[[ Ω ]]", "[[ Ω -gt 1 ]]",
    "[[ a && ( 1 -eq Ω ) ]]", "[[ -v Ω ]]", "[[ Ω == Ω ]]", "[[ Ω =~ Ω ]]", "[[ a < Ω ]]",
    "[[ Ω$(:) -lt 1 ]]", "[[ -e <( Γ ) ]]", "Πtrap ': 'Ω EXIT", "Πtrap \": '\"Ω\"'\" EXIT",
    "Πtrap ': \"'Ω'\"' EXIT", "Πset -- Ω", "Πtype Ω", "Πulimit -n Ω", "Πhash Ω", "Πkill -l Ω",
    ": >&Ω", ": >& Ω.log", ": 1>&Ω", ": 2>&Ω", ": <&Ω", ": &>Ω", ": >Ω", ": <<<Ω", ">Ω :",
    ": {a[Ω]}>f", "x=Ω", "x=Ω :", "x+=Ω", "a[Ω]=1", ">f a[Ω]=1", "a[a[0] + Ω]=1", "a[1]=Ω",
    "a=(Ω)", "a=(1 [Ω]=2)", "a+=([1]=Ω Ω)", "RANDOM=Ω", "OPTIND=Ω", "PS4=Ω; set -x; :",
    "x=Ω; : $((x))", "x=Ω; y=$x; (( y ))", "x=Ω; : ${a[x]}", "x=Ω; : ${a:x}", "x=Ω; : ${!x}",
    "x=Ω; : ${x@P}", "x=Ω; [[ x -gt 1 ]]", "x=Ω; let x", "x=Ω; unset \"$x\"", "x=Ω; : >& \"$x\"",
    "declare -i x; x=Ω", "export x=Ω; : $[x]", ": $((Ω))", "(( Ω ))", ": ${a[Ω]}", ": ${a:Ω}",
    ": `: Ω`", "read x <<<Ω; let x", ": $(( $(echo Ω) ))", "x=$(echo Ω); (( x ))",
    ": <<E\nΩ\nE\n:", ": <<'E'\nΩ\nE\n:",
];

#[rustfmt::skip]
const WORDS: &[&str] = &[
    "{}", "{}", "{}", "{1}", "{2}", "{/}", "{.}", "\"{}\"", "'{}'", "$'{}'", "\"{1}\"", "{1}{2}",
    "a{}", "{}.b", "\"${u:-{}}\"", "${u:-{1}}", "${}", "\"a[{}]\"", "'a[{1}]'", "{}\\\n",
];

const PREFIXES: &[&str] =
    &["", "", "", "", "\\", "command ", "builtin ", "command -p ", "v=1 ", "2>&1 ", "<<<a ", "''"];
const REDIRECTIONS: &[&str] = &["", "", "", "", "", "2>f ", "&>f ", "< <(:) ", "\\\n", ">|f "];

/// Each tries to run `ran`.
#[rustfmt::skip]
const ITEMS: &[&[&str]] = &[
    &["$(ran)", "`ran`"], &["a[$(ran)]", "a[`ran`]"], &["a[$(ran)]=1", "x"], &["($(ran))", "1"],
    &["-v", "a[$(ran)]"], &["-va[$(ran)]", "x"], &["v", "a[$(ran)]"], &["-i", "a[$(ran)]"],
    &["a[$", "(ran)]"], &["(ran)", "ran"], &["(", "$(ran))"], &[";ran;", "\nran\n"],
    &["';ran;'", "\";ran;\""], &["<(ran)", "(<(ran))"], &["x=($(ran))", "a=($(ran))"],
    &["\\044(ran)", "x"], &["\nE\nran\n", "ran"], &["d/a[$(ran)].x", "]=1;ran;a["], &["1", "2"],
];

fn draw(text: &str, depth: usize, random: &mut Rng) -> String {
    let mut drawn = String::new();
    for character in text.chars() {
        let choices = match character {
            'Λ' if depth < 2 => LISTS,
            'Λ' | 'Γ' => COMMANDS,
            'Ω' => WORDS,
            'Π' => PREFIXES,
            'Δ' => REDIRECTIONS,
            _ => &[],
        };
        match random.choice(choices) {
            Some(choice) => drawn.push_str(&draw(choice, depth + 1, random)),
            None => drawn.push(character),
        }
    }
    drawn
}

/// The scripts that ran `ran`, each tried in a subshell of one bash.
fn culprits(scripts: &[Vec<u8>]) -> Vec<String> {
    let folder = tempfile::tempdir().unwrap();
    let mut all =
        b"a=(1); top=$PWD; mkdir work; cd work; ran() { echo $n_ >>$top/ran; }\n".to_vec();
    for (number, script) in scripts.iter().enumerate() {
        all.extend(format!("(readonly n_={number}; eval ").bytes());
        all.extend(quote(script));
        all.extend(b")\n");
    }
    fs::write(folder.path().join("all"), all).unwrap();
    // Substitutions that outlive their script hold these pipes, and so are waited for.
    let mut bash = process::Command::new("bash");
    bash.arg("all").current_dir(folder.path()).stdin(process::Stdio::null()).output().unwrap();
    let ran = fs::read_to_string(folder.path().join("ran")).unwrap_or_default();
    let script =
        |number: &str| scripts[number.parse::<usize>().unwrap()].escape_ascii().to_string();
    ran.lines().map(script).collect()
}

#[test]
fn no_item_runs_as_code_in_a_template_drawn_from_the_grammar() {
    let seeds = env::var("SEEDS").map_or(400, |seeds| seeds.parse().unwrap());
    let options = pb::TemplateOptions { columns: 2, grouped: true, ..Default::default() };
    let mut scripts = Vec::new();
    for seed in 0..seeds {
        let mut random = Rng::with_seed(seed);
        let template = draw("Λ", usize::from(seed % 2 == 0), &mut random);
        let Ok(templates) = Templates::parse(&with_options(&template, options.clone())) else {
            continue;
        };
        for item in random.choose_multiple(ITEMS, 8) {
            let values = list(&item[..random.usize(1..=2)]);
            scripts.extend(templates.expand(0, &Values { values: &values, task: 1, slot: 1 }));
        }
    }
    assert!(scripts.len() as u64 > 2 * seeds, "only {} scripts were accepted", scripts.len());
    let culprits = culprits(&scripts);
    assert!(culprits.is_empty(), "{}", culprits.join("\n"));
}

#[test]
fn the_judge_sees_a_value_that_was_only_quoted_run() {
    let scripts = [": '$(ran)'", ": >& '$(ran)'", "let 'a[$(ran)]'"].map(Vec::from);
    assert_eq!(culprits(&scripts).len(), 2);
}
