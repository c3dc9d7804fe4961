//! What is refused before anything runs, and where it is said to be.

use bytes::Bytes;
use cluster_proto::pb;

use super::{StepText, Text, cluster::Cluster, workflow};
use crate::workflow::{
    Graph,
    Key::{For, In, Name, Out, Run},
    Mistake, Place,
};

fn mistake(text: &Text) -> Mistake {
    let mut cluster = Cluster::with("a.in b.in old.txt r.d/x /abs/a.in /project/old.txt");
    cluster.start(text).err().expect("it was accepted")
}

#[test]
fn a_mistake_in_a_step_has_its_place_and_names_its_cause() {
    let lists = [
        "s=a b",
        "t=c",
        "twice=a a",
        "up=../x",
        "abs=/abs/a.in",
        "in=a",
        "bucket=s3://b/k",
        "late~p/*",
    ];
    let split = ["split", "", "a.in", "p/*", "x"];
    #[rustfmt::skip]
    let cases: &[(&[StepText], usize, _, &str)] = &[
        (&[["one", "", "a.in c.in", "o", "x"]], 0, In(1), "`c.in`, which no earlier step makes"),
        (&[["one", "s", "{s}.*.gz", "{s}", "x"]], 0, In(0), "`a.*.gz`, which no earlier step"),
        (&[split, ["two", "late", "{late} c.in", "", "x"]], 1, In(1), "`c.in`"),
        (&[["one", "s", "", "{s} o", "x"]], 0, Out(1), "two tasks with the output `o`"),
        (&[["one", "twice", "", "{twice}/*", "x"]], 0, Out(0), "two tasks with the output `a/*`"),
        (&[["one", "", "", "./o", "x"], ["two", "", "", "o", "x"]], 1, Out(0), "as step `one`"),
        (&[["one", "", "", "d/", "x"], ["two", "", "", "d/x", "x"]], 1, Out(0), "overlaps `d/`"),
        (&[["one", "", "", "d/x", "x"], ["two", "", "", "d/", "x"]], 1, Out(0), "overlaps `d/x`"),
        (&[["one", "", "old.txt", "o", "x"], ["two", "", "", "old.txt", "x"]], 0, In(0), "before step `two`"),
        (&[["one", "", "*.txt", "all.txt", "x"]], 0, In(0), "itself makes `all.txt`"),
        (&[["one", "", "", "r.d", "x"], ["two", "", "*/x", "", "x"]], 1, In(0), "an old copy of `r.d`"),
        (&[["one", "", "", "old.txt", "x"], ["two", "", "/project/old.txt", "", "x"]], 1, In(0), "an old copy"),
        (&[["one", "up", "", "o/{up}", "x"]], 0, Out(0), "not inside the workflow's folder"),
        (&[["one", "abs", "{abs}", "{abs}.gz", "x"]], 0, Out(0), "not inside"),
        (&[["one", "abs", "{abs}", "o/{abs}", "x"]], 0, Out(0), "not inside"),
        (&[["one", "", "", ".", "x"]], 0, Out(0), "not inside"),
        (&[["one", "bucket", "{bucket}", "", "x"]], 0, In(0), "cannot use a bucket"),
        (&[["one", "", "", "s3://b/k", "x"]], 0, Out(0), "cannot use a bucket"),
        (&[["one", "", "", "p/*", "x {out}"]], 0, Out(0), "the glob `p/*` in {out}"),
        (&[["one", "", "a.in", "{in}.gz", "x"]], 0, Out(0), "a path cannot hold `{in}`"),
        (&[["one", "", "", "o p", "x >{out}"]], 0, Run(0), "2 values"),
        (&[["one", "s", "", "", "x {#}"]], 0, Run(0), "`{#}` has no meaning"),
        (&[["one", "s", "", "", "[[ {s} -gt 1 ]]"]], 0, Run(0), "not a whole number (for `a`)"),
        (&[["one", "s", "", "", "x '{t}'"]], 0, Run(0), "no value for `{t}`"),
        (&[["one", "s", "", "", "x {smaple}"]], 0, Run(0), "no value for `{smaple}`"),
        (&[["one", "s", "", "{z/.}", "x"]], 0, Out(0), "no value for `{z/.}`"),
        (&[["one", "", "", "", "x '"]], 0, Run(0), "never closes"),
        (&[["one", "s t s", "", "", "x"]], 0, For(2), "two values named `s`"),
        (&[["one", "in", "", "", "x"]], 0, For(0), "a value named `in`"),
        (&[["one", "", "", "", "x"], ["one", "", "", "", "y"]], 1, Name, "two steps are named"),
    ];
    for (steps, step, key, words) in cases {
        let found = mistake(&workflow(&lists, steps));
        assert!(found.problem.contains(words), "{steps:?}: {found}");
        assert_eq!(found.place, Place::Step(*step, *key), "{found}");
    }
}

#[test]
fn a_mistake_in_a_list_or_a_result_has_its_place() {
    let over = |list, output| workflow(&[list], &[["one", "f", "", output, "x"]]);
    for (text, place, words) in [
        (over("f=", "{f}"), Place::List(0), "the list `f` is empty"),
        (over("f~*.gz", "o/{f}"), Place::List(0), "nothing matches `*.gz`"),
        (over("f~*.in", "{f}.in"), Place::List(0), "itself makes `a.in.in`"),
        (over("f=a", "{f}").results("a b"), Place::Result(1), "an output that matches `b`"),
        (over("f=a", "{f}").get("b/*"), Place::AlsoResult(0), "an output that matches `b/*`"),
    ] {
        let found = mistake(&text);
        assert!(found.problem.contains(words) && found.place == place, "{found:?}");
    }
}

#[test]
fn a_graph_past_the_limit_is_refused_before_it_is_built() {
    let steps = [["one", "a b", "", "{a}/{b}", "x"], ["two", "", "", "", "x"]];
    let text = workflow(&["a=", "b="], &steps);
    let rows = |(list, count)| pb::ListRows { list, values: vec![Bytes::from("v"); count] };
    let page =
        pb::WorkflowPage { rows: [(0, 10_000), (1, 1_000)].map(rows).into(), ..<_>::default() };
    // Its first two tasks would clash.
    let found = Graph::new(&text.named().unwrap(), &[page]).err().unwrap();
    assert_eq!(found.place, Place::Step(1, Name));
    assert!(found.problem.contains("the limit of 10000000 tasks"), "{found}");
}
